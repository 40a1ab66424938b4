"""What `verify` returns."""

from __future__ import annotations

from dataclasses import dataclass

from .._text import table

BY_VALUE, UNDER_NOISE, BY_DISTRIBUTION = "value", "value, same noise", "distribution"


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

    def _row(self) -> tuple[str, ...]:
        return (
            str(self.input),
            self.output,
            "ok" if self.ok else "FAIL",
            self.compared_by,
            "-" if self.error is None else f"{self.error:.2g}",
            "-" if self.tolerance is None else f"{self.tolerance:.2g}",
            self.problem,
        )


@dataclass(frozen=True)
class Location:
    """The first module whose output in the file parts from eager's."""

    module: str
    type: str
    error: float

    def __str__(self) -> str:
        return f"{self.module or 'the model itself, outside its submodules'} ({self.type}), by up to {self.error:.2g}"


@dataclass(frozen=True, repr=False)
class Verification:
    """True if the file agrees with the model, so `assert verify(...)` works. Prints as a table."""

    checks: tuple[Check, ...] = ()
    error: str = ""  # why the file is invalid or does not load
    notes: tuple[str, ...] = ()
    location: Location | None = None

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
        if self.location:
            lines.append(f"first differs in: {self.location}")
        return "\n".join(lines + [f"note: {note}" for note in self.notes])
