"""Vector norms, on which normalize, weight_norm and spectral_norm are built."""

from __future__ import annotations

import math
from typing import Any

import torch

from ..._core.aten import torch_version
from ..._core.builder import Builder
from ..._core.registry import DYNAMO, TORCHSCRIPT, lowers
from ..._core.value import Ints, Operand, Value
from ..arithmetic import is_rounded_in_float32
from . import core

_NORMS = "norm.Scalar", "norm.ScalarOpt_dtype", "norm.ScalarOpt_dim", "norm.ScalarOpt_dim_dtype"
_WHOLE_NORMS = "linalg_norm", "linalg_norm.ord_str", "linalg_matrix_norm", "linalg_matrix_norm.str_ord"
_BY_SUMS = 1, -1, math.inf, -math.inf  # the orders of a matrix norm that need no singular values
_IGNORES_THE_DTYPE = "stock computes in the input's dtype, not in the one asked for"


def _norm_fault(
    b: Builder,
    self: Value,
    ord: Operand = 2,
    p: Operand | None = None,
    dim: Ints | None = None,
    keepdim: Any = False,
    dtype: torch.dtype | None = None,
) -> str | None:
    order = ord if p is None else p
    over_all = dim is None or dim == []
    if isinstance(order, Value):
        return None
    if self.rank == 0:
        return "stock reduces an axis that a tensor of rank 0 lacks"
    if over_all and keepdim is True:
        return "stock gives the result the wrong shape"
    if b.exporter == TORCHSCRIPT and dtype not in (None, self.dtype):
        return _IGNORES_THE_DTYPE
    if math.isinf(order):
        return None
    dtype = dtype or self.dtype
    if dtype in core.HALF_TYPES:
        return "16-bit statistics must be accumulated in float32"
    if dtype != torch.float64 or order in (0, 1, 2):
        return None
    is_inexact = is_rounded_in_float32(order, 1 / order) or (over_all and b.exporter == TORCHSCRIPT)
    return "stock takes the root in float32" if is_inexact else None


@lowers("linalg_vector_norm", fault=_norm_fault)
@lowers(*_NORMS, fault=_norm_fault, only=TORCHSCRIPT)
def vector_norm(
    b: Builder,
    self: Value,
    ord: Operand = 2,
    p: Operand | None = None,
    dim: Ints | None = None,
    keepdim: Any = False,
    dtype: torch.dtype | None = None,
) -> Value:
    order = ord if p is None else p
    if isinstance(order, Value):
        raise b.refuse("its order is computed at run time", "Pass a constant `p` or `ord`")
    given = b.cast(self, dtype) if dtype else self
    x, axes, keep = core.reduction(b, core.widen(b, given)[0], dim, keepdim)
    return b.cast_like(norm_along(b, x, order, axes, keep), given)


def norm_along(b: Builder, x: Value, order: float, axes: list[int] | None, keep: bool) -> Value:
    """The vector norm of this order, over `axes` or over everything."""
    if order == 2:
        return b.sqrt(b.reduce("Sum", x * x, axes, keep))
    size = b.op("Abs", x)
    if math.isinf(order):
        extreme = "Max" if order > 0 else "Min"
        return b.reduce(extreme, size, axes, keep)
    if order in (0, 1):
        if not order:  # a count of the elements that are not 0
            size = b.cast_like(b.cast(x, torch.bool), x)
        return b.reduce("Sum", size, axes, keep)
    return b.op("Pow", b.reduce("Sum", b.op("Pow", size, order), axes, keep), 1 / order)


def _whole_norm_fault(b: Builder, self: Value, ord: Any, dim: Ints | None, keepdim: Any, dtype: Any) -> str | None:
    if ord == 0:
        return "stock takes an order of 0 for no order"
    if not _is_vector_norm(b, self, ord, dim):
        return _IGNORES_THE_DTYPE if ord in _BY_SUMS and dtype not in (None, self.dtype) else None
    order = 2 if ord in (None, "fro") else ord
    return _norm_fault(b, self, order, None, dim, keepdim, dtype)


def _is_vector_norm(b: Builder, x: Value, order: Any, dim: Ints | None) -> bool:
    axes = x.rank if dim is None else len(b.items(dim) or ())
    return order in (None, "fro") or axes == 1


@lowers(*_WHOLE_NORMS, fault=_whole_norm_fault, only=TORCHSCRIPT)
def linalg_norm(b: Builder, self: Value, ord: Any, dim: Ints | None, keepdim: Any, dtype: torch.dtype | None) -> Value:
    if _is_vector_norm(b, self, ord, dim):
        order = 2 if ord in (None, "fro") else ord
        return vector_norm(b, self, order, None, dim, keepdim, dtype)
    if ord not in _BY_SUMS:
        raise b.refuse("this matrix norm needs singular values", 'Use the "fro", 1 or infinity norm')
    given = b.cast(self, dtype) if dtype else self
    x, axes, keep = core.reduction(b, core.widen(b, given)[0], dim or [0, 1], keepdim)
    assert axes is not None
    rows, columns = axes
    summed = columns if math.isinf(ord) else rows
    sums = norm_along(b, x, 1, [summed], keep=True)
    extreme = "Max" if ord > 0 else "Min"
    return b.cast_like(b.reduce(extreme, sums, axes, keep), given)


def _weight_norm_fault(b: Builder, v: Value, dim: int) -> str | None:
    if v.rank == 1 and dim != -1 and (b.exporter == TORCHSCRIPT or torch_version() < (2, 15)):
        return "stock takes the norm of the whole vector, not of each element"
    if b.exporter == DYNAMO:
        return None
    return core.dtype_fault(v, fine=(torch.float32, torch.float64))


@lowers("_weight_norm", fault=_weight_norm_fault)
def weight_norm(b: Builder, v: Value, g: Value, dim: int) -> Value:
    x, work = core.widen(b, v)
    rank = b.rank(v)
    axes = [axis for axis in range(rank) if dim == -1 or axis != dim % rank]
    if axes:
        norm = norm_along(b, x, 2, axes, keep=True)
    else:
        norm = b.op("Abs", x)
    return b.cast_like(x * (b.cast(g, work) / norm), v)


@lowers("vdot", only=TORCHSCRIPT)
def vdot(b: Builder, self: Value, other: Value) -> Value:
    """spectral_norm's estimate of the largest singular value."""
    return b.op("MatMul", self, other)
