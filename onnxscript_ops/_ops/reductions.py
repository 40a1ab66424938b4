"""Reductions."""

from __future__ import annotations

import torch

from .._core.builder import Builder
from .._core.registry import lowers
from .._core.value import Value


@lowers("_is_all_true")
def is_all_true(b: Builder, self: Value) -> Value:
    """torch.distributions checks its arguments with this."""
    return b.reduce("Sum", b.cast(~self, torch.int64), None) < 1
