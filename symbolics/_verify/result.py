"""What `verify` returns."""

from __future__ import annotations

from dataclasses import dataclass, replace

from .._text import table

BY_VALUE, UNDER_NOISE, BY_DISTRIBUTION = "value", "value, same noise", "distribution"
_MOST_ROWS, _MOST_FAILURES_SHOWN = 10, 20


@dataclass(frozen=True)
class Check:
    """One output on one input."""

    input: int
    output: str
    ok: bool
    problem: str = ""
    random: bool = False
    error: float | None = None  # the largest difference in value or, by distribution, in cumulative probability
    tolerance: float | None = None  # passes when given as both rtol and atol
    compared_by: str = BY_VALUE

    def failing(self, problem: str) -> Check:
        """With one more problem."""
        if self.problem:
            problem = f"{self.problem}; {problem}"
        return replace(self, ok=False, problem=problem)

    def _row(self) -> tuple[str, ...]:
        verdict = "ok" if self.ok else "FAIL"
        figures = _figure(self.error), _figure(self.tolerance)
        return str(self.input), self.output, verdict, self.compared_by, *figures, self.problem


def _figure(number: float | None) -> str:
    if number is None:
        return "-"
    return f"{number:.2g}"


@dataclass(frozen=True)
class Location:
    """The first module whose output in the file parts from eager's. Of two files, the first value and its operator."""

    module: str
    type: str
    error: float

    def __str__(self) -> str:
        place = self.module or "the model itself, outside its submodules"
        return f"{place} ({self.type}), by up to {self.error:.2g}"


@dataclass(frozen=True, repr=False)
class Verification:
    """True if the file agrees with the model, so `assert verify(...)` works. Prints as a table."""

    checks: tuple[Check, ...] = ()
    error: str = ""  # why the file is invalid or does not load
    notes: tuple[str, ...] = ()
    location: Location | None = None
    reference: str = "PyTorch"

    @property
    def ok(self) -> bool:
        return not self.error and all(check.ok for check in self.checks)

    def __bool__(self) -> bool:
        return self.ok

    def assert_ok(self) -> None:
        """Raise an AssertionError that holds the whole table, unless the file agrees."""
        __tracebackhide__ = True
        if not self.ok:
            raise AssertionError(str(self))

    def __repr__(self) -> str:
        lines = [self._verdict]
        failed = [check for check in self.checks if not check.ok]
        passed = [check for check in self.checks if check.ok]
        shown = failed[:_MOST_FAILURES_SHOWN]
        if len(self.checks) <= _MOST_ROWS:
            shown += passed
        if shown:
            heading = "input", "output", "verdict", "compared by", "error", "tolerance to pass", ""
            lines.append(table(heading, [check._row() for check in shown]))
        if len(shown) < len(self.checks):
            lines.append(_summary(len(failed) - len(shown), passed))
        if self.location:
            lines.append(f"first differs in: {self.location}")
        return "\n".join(lines + [f"note: {note}" for note in self.notes])

    @property
    def remarks(self) -> list[str]:
        """The notes that matter without the table."""
        return [f"note: {note}" for note in self.notes if not note.startswith("Input ")]

    @property
    def _verdict(self) -> str:
        if self.ok:
            return f"ok: the file agrees with {self.reference}"
        return f"FAILED: {self.error or f'the file disagrees with {self.reference}'}"


def _summary(more_failures: int, passed: list[Check]) -> str:
    """Of the checks that the table leaves out."""
    largest = max((check.error or 0.0 for check in passed), default=0.0)
    summary = f"{len(passed)} checks pass, with errors up to {largest:.2g}"
    if not more_failures:
        return summary
    return f"{more_failures} more fail; {summary}"
