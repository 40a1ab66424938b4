"""What every norm shares: the dtype it computes in, its moments, and the affine step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from ..._core.builder import Builder, work_dtype
from ..._core.value import HALF_TYPES, Int, Ints, Operand, Value, dtype_of, is_taken_for_zero
from ..arithmetic import DELETED_EPS


def dtype_fault(x: Value, *parameters: Value | None, fine: Sequence[torch.dtype] = (torch.float32,)) -> str | None:
    """Why stock's graph, which computes in the input's dtype, will not do unless that is among `fine`."""
    if x.dtype is None:
        return "the input's dtype is not known"
    if any(parameter and parameter.dtype != x.dtype for parameter in parameters):
        return "the input and the weights differ in dtype"
    if x.dtype in fine:
        return None
    if x.dtype in HALF_TYPES:
        return "16-bit statistics must be accumulated in float32"
    return "stock's graph does not compute in float64"


def eps_fault(eps: Operand) -> str | None:
    return DELETED_EPS if is_taken_for_zero(eps) else None


def widen(b: Builder, x: Value, weight: Value | None = None) -> tuple[Value, torch.dtype]:
    """`x` in the dtype to compute in, and that dtype."""
    work = work_dtype(x.dtype or dtype_of(weight))
    return b.cast(x, work), work


def restore(b: Builder, y: Value, x: Value, weight: Value | None = None) -> Value:
    """`y` in the dtype of `x`. If that is lost and there is no CastLike, the weight's stands in."""
    typed = weight if weight and x.dtype is None and b.opset < 15 else x
    return b.cast_like(y, typed)


def statistic(b: Builder, output: int, value: Value, x: Value, weight: Value | None) -> Value | None:
    """A mean or deviation that a `native_` form returns, in the dtype that eager gives it."""
    if not b.is_used(output):
        return None
    dtype = b.results[output].dtype or dtype_of(weight)
    if dtype:
        return b.cast(value, dtype)
    return b.cast_like(value, x)


def wants_statistics(b: Builder) -> bool:
    return any(b.is_used(output) for output in range(1, len(b.results)))


def reduction(b: Builder, x: Value, dim: Ints | None, keep: Any) -> tuple[Value, list[int] | None, bool]:
    """A reduction's input with at least one axis, its axes or None for all, and whether they are kept."""
    known: Sequence[Int | None] | None
    if isinstance(dim, Value):
        known = b.known_ints(dim)
    else:
        known = dim or []
    axes = [axis for axis in known or [] if isinstance(axis, int)]
    if known is None or len(axes) < len(known) or isinstance(keep, Value):
        raise b.refuse("its axes are computed at run time", "Pass constant `dim` and `keepdim`")
    if x.rank == 0:
        return (b.reshape(x, [1]), None, False)
    return (x, axes or None, bool(keep))


def moments(b: Builder, x: Value, axes: Sequence[int] | None) -> tuple[Value, Value, Value]:
    """The mean, the centred input and the biased variance, with the reduced axes kept."""
    mean = b.reduce("Mean", x, axes, keep=True)
    centred = x - mean
    if x.dtype == torch.float32:  # a large mean leaves rounding error that a second pass removes
        drift = b.reduce("Mean", centred, axes, keep=True)
        mean = mean + drift
        centred = centred - drift
    return mean, centred, b.reduce("Mean", centred * centred, axes, keep=True)


def deviation(b: Builder, variance: Value, eps: Operand) -> Value:
    return b.sqrt(variance + b.cast_operand(eps, variance.dtype or torch.float64))


def standardize(b: Builder, x: Value, axes: Sequence[int], eps: Operand) -> Value:
    _, centred, variance = moments(b, x, axes)
    return centred / deviation(b, variance, eps)


def filled(b: Builder, count: Int, fill: float, dtype: torch.dtype) -> Value:
    if isinstance(count, Value):
        return b.full([count], fill, dtype)
    return b.const([fill] * count, dtype)


def scale_and_shift(
    b: Builder, x: Value, weight: Value | None, bias: Value | None, dtype: torch.dtype
) -> tuple[Value, Value]:
    """Per-channel weight and bias, with neutral ones for those that are absent."""

    def given_or(parameter: Value | None, neutral: float) -> Value:
        if parameter:
            return b.cast(parameter, dtype)
        return filled(b, b.size(x, 1), neutral, dtype)

    return given_or(weight, 1.0), given_or(bias, 0.0)


def affine(b: Builder, y: Value, weight: Value | None, bias: Value | None, new_axes: Sequence[int] = ()) -> Value:
    dtype = y.dtype or torch.float64
    if weight:
        y = y * b.unsqueeze(b.cast(weight, dtype), new_axes)
    if not bias:
        return y
    return y + b.unsqueeze(b.cast(bias, dtype), new_axes)


def apply_statistics(b: Builder, x: Value, scale: Value, shift: Value, mean: Value, var: Value, eps: Operand) -> Value:
    """Normalize each channel with given statistics, in one pass and at any rank."""
    if x.dtype == torch.float64 or isinstance(eps, Value):  # the attribute is a float32 constant
        var = var + b.cast_operand(eps, x.dtype or torch.float64)
        eps = 0.0
    return b.op("BatchNormalization", x, scale, shift, mean, var, epsilon=float(eps))
