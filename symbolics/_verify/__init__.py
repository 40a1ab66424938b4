"""Checking an ONNX file against the model it came from, or against another file."""

from __future__ import annotations

import numbers
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from .file import FileFailure, FileLike, OnnxFile, as_path, is_a_file
from .options import Options
from .result import Verification
from .runtime import OnnxRuntime, Provider, Runner
from .session import verify_against_a_model
from .values import Tolerance

_FEWEST_RUNS = 10


def verify(
    model: Callable[..., object] | FileLike,
    onnx_file: FileLike,
    inputs: object,
    *,
    kwargs: Mapping[str, object] | None = None,
    input_names: Sequence[str] | None = None,
    providers: Sequence[Provider] | str = ("CPUExecutionProvider",),
    runs: int = 1000,
    rtol: float | None = None,
    atol: float | None = None,
    locate: bool = False,
    resize: bool = False,
    runner: Runner | None = None,
) -> Verification:
    """Check an ONNX file, run it in ONNX Runtime, and compare it with eager PyTorch or with another file.

    Outputs are compared by value. Where the model samples, both sides get the same noise and the
    file's own draws are tested apart; a file that does not record its draws is compared by
    distribution instead. The model runs in the mode it is in; its buffers and the global random
    state are left as they were.

    Args:
        model: The module or function that was exported; or the file from which `onnx_file` was made.
        onnx_file: A path, bytes, an `onnx.ModelProto` or a `torch.onnx.ONNXProgram`.
        inputs: A tuple of arguments, or a list of such tuples. As in `torch.onnx.export`, a dict
            at the end of a tuple holds keyword arguments. Two files also take a dict by their
            inputs' names. A numpy array may stand for a tensor.
        kwargs: Keyword arguments to add to every call.
        input_names: Those given to the export. Needed only if it is unclear which arguments the file takes.
        providers: ONNX Runtime's execution providers.
        runs: How often to sample for a test of distributions.
        rtol, atol: As in `numpy.allclose`. The defaults follow each output's precision and magnitude, and
            the rounding that eager shows.
        locate: On a mismatch, find the first module whose output parts from eager's.
        resize: Also try each dynamic axis of the file at a larger size, a far larger one, and 1.
        runner: Runs the file in place of ONNX Runtime: from a dict of input arrays to a list of outputs.

    Returns:
        A result whose `ok` is false if the file is invalid, does not load or run, or disagrees.

    Raises:
        FileNotFoundError, TypeError, ValueError, ImportError: A file is missing; an argument is of the wrong
            kind; the inputs do not fit or a provider is not available; onnxruntime is not installed.
    """
    if not isinstance(runs, numbers.Integral) or runs < _FEWEST_RUNS:
        raise ValueError(f"runs must be a whole number of at least {_FEWEST_RUNS}, not {runs!r}")
    if not callable(model) and not is_a_file(model) and not hasattr(model, "graph_signature"):
        raise TypeError(f"model must be a module, a function or an ONNX file, not {type(model).__name__}")
    if kwargs is not None and not isinstance(kwargs, Mapping):
        raise TypeError(f"kwargs must be a dict, not {type(kwargs).__name__}")
    if isinstance(inputs, list) and not inputs:
        raise ValueError("inputs is empty; pass a tuple of arguments, or a list of such tuples")
    options = Options(Tolerance(rtol, atol), runs, locate, resize, input_names, runner)
    all_inputs = inputs if isinstance(inputs, list) else [inputs]
    return verify_with(model, onnx_file, all_inputs, kwargs or {}, providers, options)


def verify_with(
    model: object,
    onnx_file: FileLike,
    all_inputs: Sequence[object],
    kwargs: Mapping[str, object],
    providers: Sequence[Provider] | str,
    options: Options,
) -> Verification:
    """`verify`, once its options have been checked. `model` may be a file too."""
    runtime = None
    if options.runner is None or is_a_file(model):
        if isinstance(providers, str):
            providers = [providers]
        runtime = OnnxRuntime(providers)
    with tempfile.TemporaryDirectory() as folder:
        try:
            file = OnnxFile(as_path(onnx_file, Path(folder, "second")))
            if not is_a_file(model):
                return verify_against_a_model(model, file, all_inputs, kwargs, runtime, options)
            from .two_files import verify_against_a_file  # onnx-ir is slow to import

            assert runtime is not None
            first_path = as_path(model, Path(folder, "first"))
            return verify_against_a_file(first_path, file, all_inputs, kwargs, runtime, options)
        except FileFailure as failure:
            return Verification(error=str(failure))
