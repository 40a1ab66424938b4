"""Checking, loading and running the file."""

from __future__ import annotations

import contextlib
import ctypes
import io
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

_DRAWING = ("Random", "Bernoulli", "Multinomial", "Dropout")
_BFLOAT16, _BFLOAT16_CODE = "tensor(bfloat16)", 16
_NUMPY_NAMES = {"float": "float32", "double": "float64"}


class FileFailure(Exception):
    """The file is at fault, so this becomes a result and not a traceback."""


def _reason(error: Exception) -> str:
    return " ".join(str(error).split())


@contextlib.contextmanager
def open_file(onnx_file: Any, providers: Sequence[Any]) -> Iterator[Runtime]:
    try:
        import onnxruntime
    except ImportError as error:
        raise ImportError(
            "symbolics.verify needs onnxruntime, which is not installed. Install the `cpu` extra "
            "(onnxruntime) or the `gpu` extra (onnxruntime-gpu)."
        ) from error
    available = onnxruntime.get_available_providers()
    names = [each if isinstance(each, str) else each[0] for each in providers]
    if missing := [name for name in names if name not in available] or ([] if names else ["(none given)"]):
        raise ValueError(f"provider {missing[0]} is not available; this onnxruntime has {', '.join(available)}")
    with tempfile.TemporaryDirectory() as folder:
        yield Runtime(onnxruntime, _as_path(onnx_file, Path(folder, "model.onnx")), providers, names)


def _as_path(onnx_file: Any, spare: Path) -> str:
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


def _has_draws(nodes: Any) -> bool:
    return any(
        node.op_type.startswith(_DRAWING) or any(_has_draws(attribute.g.node) for attribute in node.attribute)
        for node in nodes
    )


class Runtime:
    def __init__(self, ort: Any, path: str, providers: Sequence[Any], names: list[str]) -> None:
        import onnx

        self._ort, self._names, self.checker_error = ort, names, ""
        try:
            onnx.checker.check_model(path, full_check=True)
        except Exception as error:
            self.checker_error = f"the ONNX checker rejects the file: {_reason(error)}"
        options = ort.SessionOptions()
        options.log_severity_level = 4  # errors reach the result instead
        try:
            self._session = ort.InferenceSession(path, options, providers=list(providers), enable_fallback=False)
            model = onnx.load(path, load_external_data=False)
        except Exception as error:
            raise FileFailure(f"ONNX Runtime cannot load the file: {_reason(error)}") from None
        self._session.disable_fallback()
        if idle := [name for name in names if name not in self._session.get_providers()]:
            raise ValueError(f"provider {idle[0]} is not available: it is installed but did not start")
        self.draws = any(_has_draws(each.node) for each in (model.graph, *model.functions))
        self.inputs, self._outputs = self._session.get_inputs(), self._session.get_outputs()
        self._uses_bfloat16 = any(each.type == _BFLOAT16 for each in (*self.inputs, *self._outputs))
        if self._uses_bfloat16 and not hasattr(ort.OrtValue, "ortvalue_from_numpy_with_onnx_type"):
            raise ImportError(f"bfloat16 inputs and outputs need a newer onnxruntime than {ort.__version__}")
        self._shapes_tried: dict[str, set[tuple[int, ...]]] = {each.name: set() for each in self.inputs}

    def output_names(self, count: int) -> list[str]:
        names = [each.name for each in self._outputs]
        return names if len(names) == count else [str(number) for number in range(count)]

    def run(self, feed: dict[str, Any]) -> list[torch.Tensor]:
        arrays = {each.name: _to_array(feed[each.name], each.type) for each in self.inputs}
        for name, array in arrays.items():
            self._shapes_tried[name].add(getattr(array, "shape", ()))
        try:
            outputs = self._run_with_bfloat16(arrays) if self._uses_bfloat16 else self._session.run(None, arrays)
        except Exception as error:
            raise FileFailure(f"ONNX Runtime cannot run the file: {_reason(error)}") from None
        flat = (item for each in outputs if each is not None for item in (each if isinstance(each, list) else [each]))
        return [torch.as_tensor(item) for item in flat]

    def _run_with_bfloat16(self, arrays: dict[str, Any]) -> list[Any]:
        """numpy has no bfloat16, so its bits travel as 16-bit integers."""
        make = self._ort.OrtValue
        values = {
            each.name: make.ortvalue_from_numpy_with_onnx_type(arrays[each.name], _BFLOAT16_CODE)
            if each.type == _BFLOAT16
            else make.ortvalue_from_numpy(arrays[each.name])
            for each in self.inputs
        }
        outputs = self._session.run_with_ort_values(None, values)
        return [_read_bfloat16(each) if each.data_type() == _BFLOAT16 else each.numpy() for each in outputs]

    def notes(self) -> list[str]:
        untried = [
            f"{each.name}[{axis}]"
            for each in self.inputs
            for axis, size in enumerate(each.shape or [])
            if not isinstance(size, int)
            and len({shape[axis : axis + 1] for shape in self._shapes_tried[each.name]}) == 1
        ]
        notes = []
        if untried:
            notes.append(f"The file has dynamic axes, but only one size was tried for {', '.join(untried)}.")
        if "CPUExecutionProvider" not in self._names:
            notes.append(f"ONNX Runtime runs on the CPU any node that {self._names[0]} has no kernel for.")
        return notes


def _to_array(value: Any, onnx_type: str) -> Any:
    if isinstance(value, (list, tuple)):
        return [_to_array(item, onnx_type) for item in value]
    if not isinstance(value, torch.Tensor):
        name = onnx_type.rstrip(")").rpartition("(")[2]
        return np.array(value, _NUMPY_NAMES.get(name, name))
    tensor = value.detach().cpu().contiguous()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def _read_bfloat16(value: Any) -> torch.Tensor:
    tensor = torch.empty(value.shape(), dtype=torch.bfloat16, device="cpu")
    if tensor.numel():
        ctypes.memmove(tensor.data_ptr(), value.data_ptr(), 2 * tensor.numel())
    return tensor
