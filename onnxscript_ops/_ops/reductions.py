"""Reductions whose stock graph has the wrong axes, the wrong dtype or the wrong idea of truth."""

from __future__ import annotations

from typing import Any

import torch

from .._core.builder import Builder
from .._core.registry import TORCHSCRIPT, lowers
from .._core.value import Ints, Value
from .norms import core


@lowers("_is_all_true")
def is_all_true(b: Builder, self: Value) -> Value:
    """torch.distributions checks its arguments with this."""
    return b.reduce("Sum", b.cast(~self, torch.int64), None) < 1


def _truth_fault(b: Builder, self: Value, dim: Any = None) -> str | None:
    if self.dtype != torch.bool:
        return "stock sums the values, so fractions vanish and signs cancel"
    if dim == []:
        return "stock takes an empty list for all axes"
    if self.rank == 0 and dim is not None:
        return "stock reduces an axis that a tensor of rank 0 lacks"
    return None


@lowers("any", "any.dim", "any.dims", "all", "all.dim", "all.dims", fault=_truth_fault, only=TORCHSCRIPT)
def any_or_all(b: Builder, self: Value, dim: Any = None, keepdim: Any = False) -> Value:
    truths = b.cast(self, torch.bool)
    if dim != []:
        is_all = b.name == "aten::all"
        listed = [dim] if isinstance(dim, int) else dim
        x, axes, keep = core.reduction(b, truths, listed, keepdim)
        counted = ~x if is_all else x
        found = b.reduce("Sum", b.cast(counted, torch.int64), axes, keep) > 0
        truths = ~found if is_all else found
    if self.dtype == torch.uint8:
        return b.cast(truths, torch.uint8)
    return truths


def _mean_fault(b: Builder, dim: Ints | None = None, keepdim: bool = False) -> str | None:
    if dim == [] or (dim is None and keepdim):
        return "stock needs an axis"
    return None


@lowers("mean", "mean.dim", fault=_mean_fault, only=TORCHSCRIPT)
def mean_of_all(b: Builder, self: Value, keepdim: bool = False, dtype: torch.dtype | None = None) -> Value:
    operand = b.cast(self, dtype) if dtype else self
    x, axes, keep = core.reduction(b, operand, None, keepdim)
    return b.reduce("Mean", x, axes, keep)


def _softmax_fault(b: Builder, self: Value, dtype: torch.dtype | None) -> str | None:
    """Attention asks for float32 from 16 bits. Runtimes sum in that anyway, and their fusers look for stock's nodes."""
    if dtype in (None, self.dtype):
        return None
    is_whole = self.dtype is not None and not self.dtype.is_floating_point
    if is_whole or dtype == torch.float64:
        return "stock computes in the dtype of the operand, and not in the given one"
    return None


@lowers("softmax.int", "log_softmax.int", fault=_softmax_fault)
def softmax(b: Builder, self: Value, dim: int, dtype: torch.dtype | None) -> Value:
    operand = b.cast(self, dtype) if dtype else self
    x, axes, _ = core.reduction(b, core.widen(b, operand)[0], [dim], True)
    shifted = x - b.reduce("Max", x, axes, keep=True)
    weights = b.exp(shifted)
    total = b.reduce("Sum", weights, axes, keep=True)
    if b.name == "aten::log_softmax":
        result = shifted - b.log(total)
    else:
        result = weights / total
    if self.rank == 0:
        result = b.reshape(result, [])
    return b.cast_like(result, operand)
