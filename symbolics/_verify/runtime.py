"""Running a file, in ONNX Runtime or through the caller's own function."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Union

import numpy as np
import torch

from .file import FileFailure, OnnxFile, reason

if TYPE_CHECKING:
    import onnx
    import onnx_ir as ir
    import onnxruntime

Run = Callable[[Mapping[str, object]], list[torch.Tensor]]
Runner = Callable[[dict[str, Any]], Sequence[Any]]  # the caller's own
Provider = Union[str, tuple[str, Mapping[str, object]]]  # a name, perhaps with its options

_BFLOAT16, _BFLOAT16_CODE = "tensor(bfloat16)", 16
_NUMPY_NAMES = {"float": "float32", "double": "float64"}
_FLOATS = {"float": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}
_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
_GUARD = re.compile(r"symbolics guard: (.*?)(?:_\d+)?'")


def through(runner: Runner, file: OnnxFile) -> Run:
    """Run the file with the user's own runner."""

    def run(feed: Mapping[str, object]) -> list[torch.Tensor]:
        arrays = {each.name: _to_array(feed[each.name], each.type) for each in file.inputs}
        try:
            # A runner may hand out the same buffers every time.
            return [each.clone() for each in _flattened(runner(arrays))]
        except Exception as error:
            raise _failure(f"the runner cannot run the file: {type(error).__name__}", error) from None

    return run


def _failure(heading: str, error: Exception) -> FileFailure:
    guard = _GUARD.search(str(error))
    if guard:
        return FileFailure(f"a guard stops this input: {guard[1]}")
    return FileFailure(f"{heading}: {reason(error)}")


class OnnxRuntime:
    def __init__(self, providers: Sequence[Provider]) -> None:
        try:
            import onnxruntime
        except ImportError as error:
            raise ImportError(
                "symbolics.verify needs onnxruntime, which is not installed. Install the `cpu` extra "
                "(onnxruntime) or the `gpu` extra (onnxruntime-gpu)."
            ) from error
        self._providers = [_without_tf32(each) for each in providers]
        self.names = [name for name, _ in self._providers]
        available = onnxruntime.get_available_providers()
        for name in self.names or ["(none given)"]:
            if name not in available:
                raise ValueError(f"provider {name} is not available; this onnxruntime has {', '.join(available)}")

    def open(self, file: OnnxFile, edited: ir.Model | onnx.ModelProto | None = None) -> Run:
        """Load the file, or a model that was made from it."""
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # errors reach the result instead
        options.add_session_config_entry("session.force_spinning_stop", "1")  # eager PyTorch runs next
        if edited is not None:
            options.add_session_config_entry(_WEIGHTS_FOLDER, file.folder)
        try:
            source: str | bytes
            if edited is None:
                source = file.path
            else:
                source = _serialized(edited)
            session = onnxruntime.InferenceSession(source, options, providers=self._providers, enable_fallback=False)
        except Exception as error:
            raise FileFailure(f"ONNX Runtime cannot load the file: {reason(error)}") from None
        session.disable_fallback()
        for name in self.names:
            if name not in session.get_providers():
                raise ValueError(f"provider {name} is not available: it is installed but did not start")
        return _Session(session)


def _without_tf32(provider: Provider) -> tuple[str, Mapping[str, object]]:
    """By default the CUDA provider multiplies float32 matrices with 11 bits."""
    options: Mapping[str, object]
    if isinstance(provider, str):
        name = provider
        options = {}
    else:
        name, options = provider
    if name == "CUDAExecutionProvider":
        options = {"use_tf32": 0, **options}
    return name, dict(options)


def _serialized(model: ir.Model | onnx.ModelProto) -> bytes:
    import onnx_ir as ir

    if isinstance(model, ir.Model):
        proto = ir.serde.serialize_model(model)
    else:
        proto = model
    return proto.SerializeToString()


class _Session:
    def __init__(self, session: onnxruntime.InferenceSession) -> None:
        import onnxruntime

        self._session = session
        self._inputs = session.get_inputs()
        self._uses_bfloat16 = any(each.type == _BFLOAT16 for each in (*self._inputs, *session.get_outputs()))
        if self._uses_bfloat16 and not hasattr(onnxruntime.OrtValue, "ortvalue_from_numpy_with_onnx_type"):
            raise ImportError(f"bfloat16 inputs and outputs need a newer onnxruntime than {onnxruntime.__version__}")

    def __call__(self, feed: Mapping[str, object]) -> list[torch.Tensor]:
        arrays = {each.name: _to_array(feed[each.name], each.type) for each in self._inputs}
        try:
            if self._uses_bfloat16:
                outputs = self._run_with_bfloat16(arrays)
            else:
                outputs = self._session.run(None, arrays)
        except Exception as error:
            raise _failure("ONNX Runtime cannot run the file", error) from None
        return _flattened(outputs)

    def _run_with_bfloat16(self, arrays: Mapping[str, object]) -> list[object]:
        """numpy has no bfloat16, so its bits travel as 16-bit integers."""
        from onnxruntime import OrtValue

        values = {}
        for each in self._inputs:
            if each.type == _BFLOAT16:
                values[each.name] = OrtValue.ortvalue_from_numpy_with_onnx_type(arrays[each.name], _BFLOAT16_CODE)
            else:
                values[each.name] = OrtValue.ortvalue_from_numpy(arrays[each.name])
        outputs = self._session.run_with_ort_values(None, values)
        return [_read_bfloat16(each) if each.data_type() == _BFLOAT16 else each.numpy() for each in outputs]


def _flattened(outputs: Sequence[object]) -> list[torch.Tensor]:
    tensors = []
    for output in outputs:
        if isinstance(output, list):
            tensors += _flattened(output)
        elif output is not None:
            tensors.append(torch.as_tensor(output))
    return tensors


def _to_array(value: object, onnx_type: str) -> object:
    """An argument as the numpy array, or list of arrays, that an input of this type takes."""
    if isinstance(value, (list, tuple)):
        return [_to_array(item, onnx_type) for item in value]
    element_type = onnx_type.rstrip(")").rpartition("(")[2]
    if not isinstance(value, torch.Tensor):
        return np.asarray(value, _NUMPY_NAMES.get(element_type, element_type))
    tensor = value.detach().cpu().contiguous()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    if element_type in _FLOATS and tensor.dtype in _FLOATS.values():  # one side may have been converted to 16 bits
        tensor = tensor.to(_FLOATS[element_type])
    if tensor.dtype == torch.bfloat16:
        tensor = tensor.view(torch.int16)
    return tensor.numpy()


def _read_bfloat16(value: onnxruntime.OrtValue) -> torch.Tensor:
    tensor = torch.empty(value.shape(), dtype=torch.bfloat16, device="cpu")
    if tensor.numel():
        ctypes.memmove(tensor.data_ptr(), value.data_ptr(), 2 * tensor.numel())
    return tensor
