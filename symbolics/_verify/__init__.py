"""Checking an ONNX file against the model it came from."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from . import calls
from .eager import Eager
from .file import FileFailure, OnnxFile, as_path
from .result import Verification
from .runtime import OnnxRuntime, through
from .session import Session
from .values import Tolerance

_FEWEST_RUNS = 10


def verify(
    model: Callable[..., Any],
    onnx_file: Any,
    inputs: Any,
    *,
    kwargs: Mapping[str, Any] | None = None,
    providers: Sequence[Any] | str = ("CPUExecutionProvider",),
    runs: int = 1000,
    rtol: float | None = None,
    atol: float | None = None,
    locate: bool = False,
    resize: bool = False,
    runner: Callable[[dict[str, Any]], Sequence[Any]] | None = None,
) -> Verification:
    """Check an ONNX file, run it in ONNX Runtime, and compare it with eager PyTorch.

    Outputs are compared by value. Where the model samples, both sides get the same noise and the
    file's own draws are tested apart; a file that does not record its draws is compared by
    distribution instead. The model runs in the mode it is in; its buffers and the global random
    state are left as they were.

    Args:
        model: The module or function that was exported.
        onnx_file: A path, bytes, an `onnx.ModelProto` or a `torch.onnx.ONNXProgram`.
        inputs: A tuple of arguments, or a list of such tuples. As in `torch.onnx.export`, a dict
            at the end of a tuple holds keyword arguments.
        kwargs: Keyword arguments to add to every call.
        providers: ONNX Runtime's execution providers.
        runs: How often to sample for a test of distributions.
        rtol, atol: As in `numpy.allclose`. The defaults follow each output's dtype and magnitude, and
            the rounding that eager shows.
        locate: On a mismatch, find the first module whose output parts from eager's.
        resize: Also try another size for each dynamic axis of the file.
        runner: Runs the file in place of ONNX Runtime: from a dict of input arrays to a list of outputs.

    Returns:
        A result whose `ok` is false if the file is invalid, does not load or run, or disagrees.

    Raises:
        FileNotFoundError, ValueError, ImportError: The file is missing; the inputs do not fit or a
            provider is not available; onnxruntime is not installed.
    """
    if runs < _FEWEST_RUNS:
        raise ValueError(f"runs must be at least {_FEWEST_RUNS}, not {runs}")
    eager = Eager(model)
    all_calls = calls.parse(eager.model, inputs, kwargs)
    with tempfile.TemporaryDirectory() as folder, eager.isolated(all_calls):
        runtime = None if runner else OnnxRuntime([providers] if isinstance(providers, str) else providers)
        try:
            file = OnnxFile(as_path(onnx_file, Path(folder, "model.onnx")))
            run = runtime.open(file) if runtime else through(runner, file)  # type: ignore[arg-type]
        except FileFailure as failure:
            return Verification(error=str(failure))
        eager.input_names = [each.name for each in file.inputs]
        return Session(eager, file, run, runtime, Tolerance(rtol, atol), runs).verify(all_calls, locate, resize)
