"""var and std, and the pieces of weight_norm and spectral_norm that stock gets wrong."""

from __future__ import annotations

from typing import Any

import torch

from .._builder import Builder
from .._table import DYNAMO, TORCHSCRIPT, lowers
from .._value import Ints, Operand, Value
from . import core


def _variance_fault(
    b: Builder, self: Value, dim: Ints | None = None, correction: Operand | None = None, keepdim: Any = False
) -> str | None:
    if b.exporter == DYNAMO:
        return "stock divides by a float32 count" if self.dtype == torch.float64 and not self.is_static else None
    if not self.rank or dim == [] or (dim is None and keepdim):
        return "stock gives the result the wrong shape"
    if correction not in (None, 0, 1):
        return "stock rounds the correction, and lets it exceed the count"
    return core.dtype_fault(self)


def _variance(b: Builder, x: Value, dim: Ints | None, correction: Operand | None, keep: Any) -> tuple[Value, Value]:
    known = b.known_ints(dim) if isinstance(dim, Value) else dim or []
    axes = [axis for axis in known or [] if isinstance(axis, int)]
    if known is None or len(axes) < len(known) or isinstance(keep, Value):
        raise b.refuse("its axes are computed at run time", "Pass constant `dim` and `keepdim`")
    x, work = core.widen(b, x)
    if x.rank == 0:
        x, axes, keep = b.reshape(x, [1]), [], False
    mean, centred, _ = core.moments(b, x, axes or None)
    count = b.cast(b.product([b.size(x, axis) for axis in axes] if axes else b.shape(x)), work)
    freedom = b.op("Relu", count - b.cast_operand(1.0 if correction is None else correction, work))
    variance = b.reduce("Sum", centred * centred, axes or None, keep) / freedom
    return variance, b.reduce("Mean", mean, axes or None, keep)


# `unbiased` reads as a correction of 1 or 0, so the `dim` overloads need no declarations of their own.
@lowers("var_mean", fault=_variance_fault, only=TORCHSCRIPT)
@lowers("var_mean.correction", fault=_variance_fault)
def var_mean(
    b: Builder,
    self: Value,
    dim: Ints | None = None,
    correction: Operand | None = None,
    keepdim: Any = False,
    unbiased: Any = None,
) -> tuple[Value, Value]:
    variance, mean = _variance(b, self, dim, correction if unbiased is None else unbiased, keepdim)
    return b.cast_like(variance, self), b.cast_like(mean, self)


@lowers("std_mean", fault=_variance_fault, only=TORCHSCRIPT)
@lowers("std_mean.correction", fault=_variance_fault)
def std_mean(
    b: Builder,
    self: Value,
    dim: Ints | None = None,
    correction: Operand | None = None,
    keepdim: Any = False,
    unbiased: Any = None,
) -> tuple[Value, Value]:
    variance, mean = _variance(b, self, dim, correction if unbiased is None else unbiased, keepdim)
    return b.cast_like(b.sqrt(variance), self), b.cast_like(mean, self)


# These differ only in having one output, and a lowering's outputs past the operator's own are dropped.
lowers("var", "var.correction", fault=_variance_fault, only=TORCHSCRIPT)(var_mean)
lowers("std", "std.correction", fault=_variance_fault, only=TORCHSCRIPT)(std_mean)


def _weight_norm_fault(b: Builder, v: Value, dim: int) -> str | None:
    if v.rank == 1 and dim != -1:
        return "stock takes the norm of the whole vector, not of each element"
    return core.dtype_fault(v, fine=(torch.float32, torch.float64))


@lowers("_weight_norm", fault=_weight_norm_fault, only=TORCHSCRIPT)
def weight_norm(b: Builder, v: Value, g: Value, dim: int) -> Value:
    x, work = core.widen(b, v)
    rank = b.rank(v)
    axes = [axis for axis in range(rank) if dim == -1 or axis != dim % rank]
    norm = b.sqrt(b.reduce("Sum", x * x, axes, keep=True)) if axes else b.op("Abs", x)
    return b.cast_like(x * (b.cast(g, work) / norm), v)


@lowers("vdot", only=TORCHSCRIPT)
def vdot(b: Builder, self: Value, other: Value) -> Value:
    """spectral_norm's estimate of the largest singular value."""
    return b.op("MatMul", self, other)
