"""The file under test, and what it says about itself."""

from __future__ import annotations

import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_DRAWING = ("Random", "Bernoulli", "Multinomial", "Dropout")


class FileFailure(Exception):
    """The file is at fault, so this becomes a result and not a traceback."""


def reason(error: Exception) -> str:
    return " ".join(str(error).split())


@dataclass(frozen=True)
class Input:
    name: str
    type: str  # such as "tensor(float)" or "seq(tensor(int64))"
    shape: list[Any]  # of sizes, names of dynamic axes, and None


def as_path(onnx_file: Any, spare: Path) -> str:
    """Only a path can stand for a model above 2 GB."""
    import onnx

    if isinstance(onnx_file, (str, os.PathLike)):
        if not os.path.isfile(onnx_file):
            raise FileNotFoundError(f"the ONNX file {os.fspath(onnx_file)} does not exist")
        return os.fspath(onnx_file)
    if isinstance(onnx_file, (bytes, bytearray, memoryview, io.BytesIO)):
        spare.write_bytes(onnx_file.getvalue() if isinstance(onnx_file, io.BytesIO) else onnx_file)
    elif isinstance(onnx_file, onnx.ModelProto):
        copy = onnx.ModelProto()
        copy.CopyFrom(onnx_file)  # saving with external data empties the tensors
        onnx.save(copy, spare, save_as_external_data=True, location="weights")
    elif hasattr(type(onnx_file), "model_proto"):
        onnx_file.save(str(spare))
    else:
        raise TypeError(
            f"onnx_file must be a path, bytes, a ModelProto or an ONNXProgram, not {type(onnx_file).__name__}"
        )
    return str(spare)


class OnnxFile:
    def __init__(self, path: str) -> None:
        import onnx

        from .._finish.protos import all_nodes

        self.path, self.checker_error = path, ""
        try:
            self.proto = onnx.load(path, load_external_data=False)
        except Exception as error:
            raise FileFailure(f"ONNX cannot load the file: {reason(error)}") from None
        try:
            onnx.checker.check_model(path, full_check=True)
        except Exception as error:
            self.checker_error = f"the ONNX checker rejects the file: {reason(error)}"
        graph = self.proto.graph
        stored = {each.name for each in graph.initializer}
        self.inputs = [_describe(each.name, each.type) for each in graph.input if each.name not in stored]
        self.output_names = [each.name for each in graph.output]
        self.draws = any(node.op_type.startswith(_DRAWING) for node in all_nodes(self.proto))

    def editable(self) -> Any:
        """A new onnx-ir model of the file, whose external weights stay where they are."""
        import onnx_ir as ir

        return ir.serde.deserialize_model(self.proto)


def _describe(name: str, type_: Any) -> Input:
    import onnx

    if not type_.HasField("tensor_type"):
        kind = type_.WhichOneof("value")
        inner = _describe(name, getattr(type_, kind).elem_type)
        return Input(name, f"{'seq' if kind == 'sequence_type' else 'optional'}({inner.type})", inner.shape)
    sizes = [
        size.dim_value if size.HasField("dim_value") else size.dim_param or None for size in type_.tensor_type.shape.dim
    ]
    return Input(name, f"tensor({onnx.TensorProto.DataType.Name(type_.tensor_type.elem_type).lower()})", sizes)
