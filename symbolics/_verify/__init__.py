"""Checking an ONNX file against the model it came from."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from . import calls
from .calls import Call
from .eager import Eager
from .result import Check, Verification
from .runtime import FileFailure, Runtime, open_file
from .values import Tolerance, compare_form, compare_values

_FEWEST_RUNS, _ENOUGH_RUNS = 10, 100
# Half the promised 1 in 1,000, shared among all the statistical tests of one call.
_FALSE_ALARMS = 5e-4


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
) -> Verification:
    """Check an ONNX file, run it in ONNX Runtime, and compare it with eager PyTorch.

    Outputs that are random are compared by distribution, and the others by value. The model runs
    in the mode it is in; its buffers and the global random state are left as they were.

    Args:
        model: The module or function that was exported.
        onnx_file: A path, bytes, an `onnx.ModelProto` or a `torch.onnx.ONNXProgram`.
        inputs: A tuple of arguments, or a list of such tuples. As in `torch.onnx.export`, a dict
            at the end of a tuple holds keyword arguments.
        kwargs: Keyword arguments to add to every call.
        providers: ONNX Runtime's execution providers.
        runs: How often to sample each side if the model or the file is random.
        rtol, atol: As in `numpy.allclose`. The defaults follow each output's dtype and magnitude.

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
    checks: list[Check] = []
    try:
        with (
            open_file(onnx_file, [providers] if isinstance(providers, str) else providers) as runtime,
            eager.isolated(),
        ):
            comparison = _Comparison(eager, runtime, Tolerance(rtol, atol), runs, _FALSE_ALARMS / len(all_calls))
            for number, call in enumerate(all_calls):
                checks += comparison.of_call(number, call)
    except FileFailure as failure:
        return Verification(error=str(failure))

    notes = runtime.notes()
    if runs < _ENOUGH_RUNS and any(check.random for check in checks):
        notes.append(f"{runs} runs catch only gross errors in a distribution; use {_ENOUGH_RUNS} or more.")
    if getattr(eager.model, "training", False) and not all(check.ok for check in checks):
        notes.append("The model is in train mode. If the file was exported in eval mode, call model.eval() first.")
    return Verification(tuple(checks), runtime.checker_error, tuple(notes))


class _Comparison:
    def __init__(self, eager: Eager, runtime: Runtime, tolerance: Tolerance, runs: int, alpha: float) -> None:
        self._eager, self._runtime, self._tolerance, self._runs, self._alpha = eager, runtime, tolerance, runs, alpha

    def of_call(self, number: int, call: Call) -> list[Check]:
        """The exporter drops unused inputs, and may leave it open which; then any reading that agrees will do."""
        attempts = []
        for feed in calls.feeds(call, self._runtime.inputs):
            try:
                checks = self._of_feed(number, call, feed)
            except FileFailure as failure:
                checks = [Check(number, "all", False, str(failure))]
            if all(check.ok for check in checks):
                return checks
            attempts.append(checks)
        return attempts[0]

    def _of_feed(self, number: int, call: Call, feed: dict[str, Any]) -> list[Check]:
        want, draws = self._eager.run_and_watch(call)
        got = self._runtime.run(feed)
        if len(want) != len(got):
            return [Check(number, "all", False, f"PyTorch gives {len(want)} outputs, the file {len(got)}")]
        names = self._runtime.output_names(len(got))
        if draws or self._runtime.draws:
            from .distributions import Sampler  # scipy is slow to import

            model, file = (lambda: self._eager.run(call)), (lambda: self._runtime.run(feed))
            return Sampler(number, names, model, file, self._tolerance, self._runs, self._alpha).compare()
        return [
            compare_form(number, name, a, b) or compare_values(number, name, a, b, self._tolerance)
            for name, a, b in zip(names, want, got)
        ]
