"""What the caller of `verify` has chosen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnxscript_ops._interface import Axis

from .runtime import Runner
from .values import Tolerance

# Half the promised 1 in 1,000, shared among all the statistical tests of one call.
FALSE_ALARMS = 5e-4


@dataclass(frozen=True)
class Options:
    tolerance: Tolerance
    runs: int
    locate: bool
    resize: bool
    input_names: Sequence[str] | None = None
    runner: Runner | None = None
    axes: Sequence[Axis] = ()  # with the bounds that an export was given
