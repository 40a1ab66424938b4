"""var and std."""

from __future__ import annotations

from typing import Any

import torch

from ..._core.builder import Builder
from ..._core.registry import DYNAMO, TORCHSCRIPT, lowers
from ..._core.value import Ints, Operand, Value
from . import core


def _count_fault(x: Value, correction: Operand | None) -> str | None:
    if x.static_numel == 0:
        return "stock gives 0 for an empty input, where PyTorch gives NaN"
    return None if correction in (None, 0, 1) else "stock rounds the correction, and lets it exceed the count"


def _variance_fault(
    b: Builder, self: Value, dim: Ints | None = None, correction: Operand | None = None, keepdim: Any = False
) -> str | None:
    fault = _count_fault(self, correction)
    if fault:
        return fault
    if not self.rank or dim == [] or (dim is None and keepdim):
        return "stock gives the result the wrong shape"
    return core.dtype_fault(self)


def _variance(b: Builder, x: Value, dim: Ints | None, correction: Operand | None, keep: Any) -> tuple[Value, Value]:
    """The variance and the mean."""
    x, work = core.widen(b, x)
    x, axes, keep = core.reduction(b, x, dim, keep)
    mean, centred, _ = core.moments(b, x, axes)
    if axes:
        count = b.cast(b.product([b.size(x, axis) for axis in axes]), work)
    else:
        count = b.cast(b.product(b.shape(x)), work)
    if correction is None:
        correction = 1.0
    freedom = b.op("Relu", count - b.cast_operand(correction, work))
    variance = b.reduce("Sum", centred * centred, axes, keep) / freedom
    if x.static_numel == 0:
        return variance, b.reduce("Sum", x, axes, keep) / count
    return variance, b.reduce("Mean", mean, axes, keep)


# `unbiased` reads as a correction of 1 or 0, so the `dim` overloads need no declarations of their own.
@lowers("var_mean", "var_mean.correction", fault=_variance_fault, only=TORCHSCRIPT)
def var_mean(
    b: Builder,
    self: Value,
    dim: Ints | None = None,
    correction: Operand | None = None,
    keepdim: Any = False,
    unbiased: Any = None,
) -> tuple[Value, Value]:
    if unbiased is not None:
        correction = unbiased
    variance, mean = _variance(b, self, dim, correction, keepdim)
    return b.cast_like(variance, self), b.cast_like(mean, self)


@lowers("std_mean", "std_mean.correction", fault=_variance_fault, only=TORCHSCRIPT)
def std_mean(
    b: Builder,
    self: Value,
    dim: Ints | None = None,
    correction: Operand | None = None,
    keepdim: Any = False,
    unbiased: Any = None,
) -> tuple[Value, Value]:
    if unbiased is not None:
        correction = unbiased
    variance, mean = _variance(b, self, dim, correction, keepdim)
    return b.cast_like(b.sqrt(variance), self), b.cast_like(mean, self)


# These differ only in having one output, and a lowering's outputs past the operator's own are dropped.
lowers("var", "var.correction", fault=_variance_fault, only=TORCHSCRIPT)(var_mean)
lowers("std", "std.correction", fault=_variance_fault, only=TORCHSCRIPT)(std_mean)


@lowers("prims::var", fault=lambda b, inp, correction: _count_fault(inp, correction), only=DYNAMO)
def decomposed_var(b: Builder, inp: Value, dims: Ints | None, correction: Operand | None) -> Value:
    return var_mean(b, inp, dims, correction)[0]


def _count_type_fault(b: Builder, self: Operand, other: Operand) -> str | None:
    mixed = isinstance(self, Value) and isinstance(other, Value) and self.dtype == torch.float64 != other.dtype
    return "stock's var_mean divides a float64 sum by a float32 count" if mixed else None


@lowers("prims::div", fault=_count_type_fault, only=DYNAMO)
def decomposed_mean(b: Builder, self: Value, other: Value) -> Value:
    return self / b.cast_like(other, self)
