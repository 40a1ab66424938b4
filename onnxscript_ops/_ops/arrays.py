"""What a trace has for `torch.from_numpy`."""

from __future__ import annotations

from .._core.builder import Builder
from .._core.registry import TORCHSCRIPT, always, lowers
from .._core.value import Value


@lowers("lift_fresh", fault=always("stock has no translation for an array that is written to"), only=TORCHSCRIPT)
def lift_fresh(b: Builder, self: Value) -> Value:
    """The exporter folds all the others."""
    return b.op("Identity", self)
