"""One call of `verify`: every input, the resized ones, and the notes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from . import calls
from .calls import Call
from .comparison import Comparison
from .eager import Eager
from .file import FileFailure, Input, OnnxFile
from .resize import resized_calls
from .result import Check, Location, Verification
from .runtime import OnnxRuntime, Run
from .values import Tolerance

if TYPE_CHECKING:
    from .noise import Noises

# Half the promised 1 in 1,000, shared among all the statistical tests of one call.
_FALSE_ALARMS = 5e-4


@dataclass
class Session:
    eager: Eager
    file: OnnxFile
    run: Run
    runtime: OnnxRuntime | None  # None with the caller's own runner
    tolerance: Tolerance
    runs: int
    _notes: list[str] = field(default_factory=list)

    def verify(self, given: Sequence[Call], locate: bool, resize: bool) -> Verification:
        noises = self._noises(given[0])
        inputs = [each for each in self.file.inputs if not noises or each not in noises.added]
        all_calls = list(given)
        if resize:
            for text, call in resized_calls(self.eager, given[0], calls.feeds(given[0], inputs)[0], inputs):
                self._notes.append(f"Input {len(all_calls)} is input 0 with {text}." if call else text)
                all_calls += [call] if call else []
        alpha = _FALSE_ALARMS / len(all_calls)
        results = [self._compare(number, call, inputs, noises, alpha) for number, call in enumerate(all_calls)]

        checks = [check for _, own in results for check in own]
        self._notes += [note for comparison, _ in results for note in comparison.notes]
        self._note_untried_axes(inputs, [comparison for comparison, _ in results])
        if self.runtime and "CPUExecutionProvider" not in self.runtime.names:
            self._notes.append(f"ONNX Runtime runs on the CPU any node that {self.runtime.names[0]} has no kernel for.")
        failed = next((each for each in results if not all(check.ok for check in each[1])), None)
        if failed and getattr(self.eager.model, "training", False):
            self._notes.append(
                "The model is in train mode. If the file was exported in eval mode, call model.eval() first."
            )
        location = self._locate(*failed) if failed and locate else None
        return Verification(tuple(checks), self.file.checker_error, tuple(dict.fromkeys(self._notes)), location)

    def _noises(self, call: Call) -> Noises | None:
        if not self.file.draws and not any(each.name.startswith("noise_") for each in self.file.inputs):
            return None
        from .noise import Noises  # onnx-ir is slow to import

        return Noises(self.file, self.run, self.runtime, call)

    def _compare(
        self, number: int, call: Call, inputs: Sequence[Input], noises: Noises | None, alpha: float
    ) -> tuple[Comparison, list[Check]]:
        """The exporter drops unused inputs, and may leave it open which; then any reading that agrees will do."""
        attempts = []
        for feed in calls.feeds(call, inputs):
            comparison = Comparison(
                self.eager,
                self.run,
                noises,
                self.file.output_names,
                self.tolerance,
                self.runs,
                alpha,
                number,
                call,
                feed,
            )
            attempts.append((comparison, comparison.checks()))
            if all(check.ok for check in attempts[-1][1]):
                return attempts[-1]
        return attempts[0]

    def _note_untried_axes(self, inputs: Sequence[Input], comparisons: Sequence[Comparison]) -> None:
        tried = defaultdict(set)
        for each in inputs:
            for axis in (axis for axis, size in enumerate(each.shape) if not isinstance(size, int)):
                for comparison in comparisons:
                    tried[f"{each.name}[{axis}]"].add(getattr(comparison.feed[each.name], "shape", ())[axis : axis + 1])
        if untried := [name for name, sizes in tried.items() if len(sizes) == 1]:
            self._notes.append(f"The file has dynamic axes, but only one size was tried for {', '.join(untried)}.")

    def _locate(self, comparison: Comparison, checks: Sequence[Check]) -> Location | None:
        from .locate import locate

        try:
            if self.runtime is None:
                found: Location | str = "a runner gives only the file's outputs; leave it out to look inside"
            else:
                found = locate(comparison, checks, self.file, self.runtime)
        except FileFailure:
            found = "the file does not run on that input"
        if isinstance(found, Location):
            return found
        self._notes.append(f"The mismatch cannot be located: {found}.")
        return None
