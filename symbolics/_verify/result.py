"""What `verify` returns."""

from __future__ import annotations

from dataclasses import dataclass

from .._text import table


@dataclass(frozen=True)
class Check:
    """One output on one input."""

    input: int
    output: str
    ok: bool
    problem: str = ""
    random: bool = False
    error: float | None = None  # the largest difference in value or, if `random`, in cumulative probability
    tolerance: float | None = None  # passes when given as both rtol and atol

    def _row(self) -> tuple[str, ...]:
        return (
            str(self.input),
            self.output,
            "ok" if self.ok else "FAIL",
            "distribution" if self.random else "value",
            "-" if self.error is None else f"{self.error:.2g}",
            "-" if self.tolerance is None else f"{self.tolerance:.2g}",
            self.problem,
        )


@dataclass(frozen=True, repr=False)
class Verification:
    """True if the file agrees with the model, so `assert verify(...)` works. Prints as a table."""

    checks: tuple[Check, ...] = ()
    error: str = ""  # why the file is invalid or does not load
    notes: tuple[str, ...] = ()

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
        lines = [
            "ok: the file agrees with PyTorch"
            if self.ok
            else f"FAILED: {self.error or 'the file disagrees with PyTorch'}"
        ]
        if self.checks:
            heading = "input", "output", "verdict", "compared by", "error", "tolerance to pass", ""
            lines.append(table(heading, [check._row() for check in self.checks]))
        return "\n".join(lines + [f"note: {note}" for note in self.notes])
