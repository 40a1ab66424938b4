"""The file under test, and what it says about itself."""

from __future__ import annotations

import functools
import io
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Union

import torch

from onnxscript_ops._interface import TORCH_TYPES

if TYPE_CHECKING:
    import onnx
    import onnx_ir as ir

FileLike = Union[str, "os.PathLike[str]", bytes, io.BytesIO, "onnx.ModelProto", "torch.onnx.ONNXProgram"]

_DRAWING = ("Random", "Bernoulli", "Multinomial", "Dropout")
_IN_MEMORY = (bytes, bytearray, memoryview)
_ORIGINAL_NAME = "pkg.torch.onnx.original_node_name"


class FileFailure(Exception):
    """The file is at fault, so this becomes a result and not a traceback."""


def reason(error: Exception) -> str:
    return " ".join(str(error).split())


@dataclass(frozen=True)
class Input:
    name: str
    type: str  # such as "tensor(float)" or "seq(tensor(int64))"
    shape: list[int | str | None]  # a dynamic axis has a name, or None
    original_name: str = ""  # that the dynamo exporter has given it


def is_a_file(given: object) -> bool:
    import onnx

    kinds = (str, os.PathLike, io.BytesIO, onnx.ModelProto, *_IN_MEMORY)
    return isinstance(given, kinds) or hasattr(type(given), "model_proto")


def as_path(given: object, spare_folder: Path) -> str:
    """Only a path can stand for a model above 2 GB."""
    import onnx

    if not is_a_file(given):
        raise TypeError(f"onnx_file must be a path, bytes, a ModelProto or an ONNXProgram, not {type(given).__name__}")
    if isinstance(given, (str, os.PathLike)):
        if not os.path.isfile(given):
            raise FileNotFoundError(f"the ONNX file {os.fspath(given)} does not exist")
        return os.fspath(given)
    spare_folder.mkdir()
    path = spare_folder / "model.onnx"
    if isinstance(given, io.BytesIO):
        path.write_bytes(given.getvalue())
    elif isinstance(given, _IN_MEMORY):
        path.write_bytes(given)
    elif isinstance(given, onnx.ModelProto):
        copy = onnx.ModelProto()
        copy.CopyFrom(given)  # saving with external data empties the tensors
        onnx.save(copy, path, save_as_external_data=True, location="weights")
    else:
        given.save(str(path))  # type: ignore[attr-defined]
    return str(path)


class OnnxFile:
    def __init__(self, path: str) -> None:
        import onnx

        from .._finish.protos import all_nodes, is_random, sort_nodes

        self.path = path
        self.folder = os.path.dirname(os.path.abspath(path))
        try:
            self.proto = onnx.load(path, format="protobuf", load_external_data=False)
        except Exception as error:
            raise FileFailure(f"ONNX cannot load the file: {reason(error)}") from None
        # ONNX Runtime's float16 converter leaves the nodes out of order, which no runtime minds.
        self._was_sorted = sort_nodes(self.proto.graph)
        graph = self.proto.graph
        stored = {each.name for each in graph.initializer}
        self.inputs = [_describe(each) for each in graph.input if each.name not in stored]
        self.output_names = [each.name for each in graph.output]
        self.operators = {node.op_type for node in all_nodes(self.proto)}
        self.draws = any(operator.startswith(_DRAWING) for operator in self.operators)
        self.has_random_nodes = any(map(is_random, all_nodes(self.proto)))
        self.weight_count = sum(math.prod(each.dims) for each in graph.initializer)
        self.metadata = {each.key: each.value for each in self.proto.metadata_props}

    @functools.cached_property
    def checker_error(self) -> str:
        import onnx

        from .._finish.protos import Survey, without_weights
        from .._finish.validity import require_validity

        try:
            if self._was_sorted:
                onnx.checker.check_model(self.path, full_check=True)
            else:
                require_validity(Survey(without_weights(self.proto)))
        except Exception as error:
            return f"the ONNX checker rejects the file: {reason(error)}"
        return ""

    @functools.cached_property
    def computed_dtypes(self) -> set[torch.dtype]:
        """Those of its inputs and of its nodes' results. Weights may be stored in any."""
        from .._finish.protos import Survey, without_weights

        survey = Survey(without_weights(self.proto))
        names = [each.name for each in self.inputs]
        names += [name for node in survey.nodes if node.op_type != "Constant" for name in node.output]
        codes = {survey.type_codes.get(name) for name in names}
        return {dtype for code, dtype in TORCH_TYPES.items() if code in codes}

    def editable(self) -> ir.Model:
        """A new onnx-ir model of the file, whose external weights stay where they are."""
        import onnx_ir as ir

        return ir.serde.deserialize_model(self.proto)


def _describe(described: onnx.ValueInfoProto) -> Input:
    import onnx

    container_names = {"sequence_type": "seq", "optional_type": "optional"}
    containers = []
    type_ = described.type
    while (kind := type_.WhichOneof("value")) in container_names:
        containers.append(container_names[kind])
        type_ = getattr(type_, kind).elem_type
    text = f"tensor({onnx.TensorProto.DataType.Name(type_.tensor_type.elem_type).lower()})"
    for container in reversed(containers):
        text = f"{container}({text})"
    shape: list[int | str | None] = []
    for size in type_.tensor_type.shape.dim:
        if size.HasField("dim_value"):
            shape.append(size.dim_value)
        else:
            shape.append(size.dim_param or None)
    notes = {each.key: each.value for each in described.metadata_props}
    return Input(described.name, text, shape, notes.get(_ORIGINAL_NAME, ""))
