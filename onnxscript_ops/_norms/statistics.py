"""var and std, and the pieces of normalize, weight_norm and spectral_norm that stock gets wrong."""

from __future__ import annotations

from typing import Any

import torch

from .._builder import Builder
from .._private_torch import torch_version
from .._table import DYNAMO, TORCHSCRIPT, lowers
from .._value import Ints, Operand, Value
from . import core


def _count_fault(x: Value, correction: Operand | None) -> str | None:
    if x.static_numel == 0:
        return "stock gives 0 for an empty input, where PyTorch gives NaN"
    return None if correction in (None, 0, 1) else "stock rounds the correction, and lets it exceed the count"


def _variance_fault(
    b: Builder, self: Value, dim: Ints | None = None, correction: Operand | None = None, keepdim: Any = False
) -> str | None:
    if fault := _count_fault(self, correction):
        return fault
    if not self.rank or dim == [] or (dim is None and keepdim):
        return "stock gives the result the wrong shape"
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
    if x.static_numel == 0:
        return variance, b.reduce("Sum", x, axes or None, keep) / count
    return variance, b.reduce("Mean", mean, axes or None, keep)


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
    variance, mean = _variance(b, self, dim, correction if unbiased is None else unbiased, keepdim)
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
    variance, mean = _variance(b, self, dim, correction if unbiased is None else unbiased, keepdim)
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


def _vector_norm_fault(b: Builder, self: Value) -> str | None:
    return "stock reduces an axis that a tensor of rank 0 lacks" if self.rank == 0 else None


@lowers("linalg_vector_norm", fault=_vector_norm_fault)
@lowers("norm.ScalarOpt_dim", fault=_vector_norm_fault, only=TORCHSCRIPT)
def norm_of_one_number(
    b: Builder, self: Value, ord: Operand = 2, p: Operand | None = None, dtype: torch.dtype | None = None
) -> Value:
    if self.rank != 0:
        raise b.refuse("PyTorch's translation fails on these arguments", "Use a constant `ord` and `dim`")
    size = b.op("Abs", b.cast(self, dtype) if dtype else self)
    return b.cast_like(size > 0.0, size) if 0 in (ord, p) else size


def _clamp_fault(b: Builder, self: Value) -> str | None:
    return "ONNX Runtime has no float64 Clip at opset 11" if b.opset < 12 and self.dtype == torch.float64 else None


@lowers("clamp", "clamp_min", "clamp_max", fault=_clamp_fault, only=TORCHSCRIPT)
def clamp(b: Builder, self: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    """normalize's floor under the norm."""
    for bound, extreme in ((min, b.maximum), (max, b.minimum)):
        if bound is not None:
            self = extreme(self, b.cast_like(bound, self) if isinstance(bound, Value) else bound)
    return self


def _weight_norm_fault(b: Builder, v: Value, dim: int) -> str | None:
    if v.rank == 1 and dim != -1 and (b.exporter == TORCHSCRIPT or torch_version() < (2, 15)):
        return "stock takes the norm of the whole vector, not of each element"
    return None if b.exporter == DYNAMO else core.dtype_fault(v, fine=(torch.float32, torch.float64))


@lowers("_weight_norm", fault=_weight_norm_fault)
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
