"""Running a file, in ONNX Runtime or through the caller's own function."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from .file import FileFailure, OnnxFile, reason

Run = Callable[[Mapping[str, Any]], list[torch.Tensor]]

_BFLOAT16, _BFLOAT16_CODE = "tensor(bfloat16)", 16
_NUMPY_NAMES = {"float": "float32", "double": "float64"}
_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"


def through(runner: Callable[[dict[str, Any]], Sequence[Any]], file: OnnxFile) -> Run:
    def run(feed: Mapping[str, Any]) -> list[torch.Tensor]:
        arrays = {each.name: _to_array(feed[each.name], each.type) for each in file.inputs}
        try:
            # A runner may hand out the same buffers every time.
            return [each.clone() for each in _flattened(runner(arrays))]
        except Exception as error:
            raise FileFailure(f"the runner cannot run the file: {type(error).__name__}: {reason(error)}") from None

    return run


class OnnxRuntime:
    def __init__(self, providers: Sequence[Any]) -> None:
        try:
            import onnxruntime
        except ImportError as error:
            raise ImportError(
                "symbolics.verify needs onnxruntime, which is not installed. Install the `cpu` extra "
                "(onnxruntime) or the `gpu` extra (onnxruntime-gpu)."
            ) from error
        self._ort, self._providers, available = onnxruntime, list(providers), onnxruntime.get_available_providers()
        self.names = [each if isinstance(each, str) else each[0] for each in providers]
        if missing := [name for name in self.names if name not in available] or (
            [] if self.names else ["(none given)"]
        ):
            raise ValueError(f"provider {missing[0]} is not available; this onnxruntime has {', '.join(available)}")

    def open(self, file: OnnxFile, edited: Any = None) -> Run:
        """Load the file, or an onnx-ir model that was made from it."""
        options, source = self._ort.SessionOptions(), file.path
        options.log_severity_level = 4  # errors reach the result instead
        options.add_session_config_entry("session.force_spinning_stop", "1")  # eager PyTorch runs next
        try:
            if edited is not None:
                import onnx_ir as ir

                options.add_session_config_entry(_WEIGHTS_FOLDER, os.path.dirname(os.path.abspath(file.path)))
                source = ir.serde.serialize_model(edited).SerializeToString()
            session = self._ort.InferenceSession(source, options, providers=self._providers, enable_fallback=False)
        except Exception as error:
            raise FileFailure(f"ONNX Runtime cannot load the file: {reason(error)}") from None
        session.disable_fallback()
        if idle := [name for name in self.names if name not in session.get_providers()]:
            raise ValueError(f"provider {idle[0]} is not available: it is installed but did not start")
        return _Session(self._ort, session)


class _Session:
    def __init__(self, ort: Any, session: Any) -> None:
        self._ort, self._session, self.inputs = ort, session, session.get_inputs()
        self._uses_bfloat16 = any(each.type == _BFLOAT16 for each in (*self.inputs, *session.get_outputs()))
        if self._uses_bfloat16 and not hasattr(ort.OrtValue, "ortvalue_from_numpy_with_onnx_type"):
            raise ImportError(f"bfloat16 inputs and outputs need a newer onnxruntime than {ort.__version__}")

    def __call__(self, feed: Mapping[str, Any]) -> list[torch.Tensor]:
        arrays = {each.name: _to_array(feed[each.name], each.type) for each in self.inputs}
        try:
            outputs = self._run_with_bfloat16(arrays) if self._uses_bfloat16 else self._session.run(None, arrays)
        except Exception as error:
            raise FileFailure(f"ONNX Runtime cannot run the file: {reason(error)}") from None
        return _flattened(outputs)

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


def _flattened(outputs: Sequence[Any]) -> list[torch.Tensor]:
    flat = (item for each in outputs if each is not None for item in (each if isinstance(each, list) else [each]))
    return [torch.as_tensor(item) for item in flat]


def _to_array(value: Any, onnx_type: str) -> Any:
    if isinstance(value, (list, tuple)):
        return [_to_array(item, onnx_type) for item in value]
    if not isinstance(value, torch.Tensor):
        name = onnx_type.rstrip(")").rpartition("(")[2]
        return np.asarray(value, _NUMPY_NAMES.get(name, name))
    tensor = value.detach().cpu().contiguous()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def _read_bfloat16(value: Any) -> torch.Tensor:
    tensor = torch.empty(value.shape(), dtype=torch.bfloat16, device="cpu")
    if tensor.numel():
        ctypes.memmove(tensor.data_ptr(), value.data_ptr(), 2 * tensor.numel())
    return tensor
