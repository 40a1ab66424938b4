"""Elementwise arithmetic with constants that stock rounds or drops."""

from __future__ import annotations

import math

import numpy
import torch

from .._core.builder import Builder
from .._core.registry import DYNAMO, TORCHSCRIPT, lowers
from .._core.value import Operand, Value, is_taken_for_zero

_ROUNDED = "stock rounds a float64 constant to float32"
BEYOND_HALF = "stock casts that number to float16, which may not hold it"
DELETED_EPS = "onnxscript's optimizer deletes so small an eps"


def is_rounded_in_float32(*numbers: Operand | None) -> bool:
    with numpy.errstate(over="ignore"):
        return any(isinstance(each, float) and abs(float(numpy.float32(each)) - each) > 0 for each in numbers)


def _scalar_fault(b: Builder, s: Operand, dtype: torch.dtype | None) -> str | None:
    if dtype == torch.float64 and is_rounded_in_float32(s):
        return _ROUNDED
    return None


@lowers("scalar_tensor", fault=_scalar_fault, only=DYNAMO)
def scalar_tensor(b: Builder, s: Operand, dtype: torch.dtype | None) -> Value:
    """What the exporter makes of a number that meets a tensor."""
    return b.cast(s, dtype or torch.float32)


def number(b: Builder, x: Operand) -> float | None:
    if not isinstance(x, Value):
        return x
    return b.known_number(x)


def _eps_fault(b: Builder, other: Operand, alpha: Operand) -> str | None:
    eps = number(b, other)
    if eps is None or isinstance(alpha, Value) or b.results[0].dtype not in (torch.float32, torch.float64):
        return None
    if is_taken_for_zero(eps * alpha):
        return DELETED_EPS
    return None


@lowers("add.Tensor", "add.Scalar", fault=_eps_fault, only=DYNAMO)
def add(b: Builder, self: Operand, other: Operand, alpha: Operand) -> Value:
    dtype = b.results[0].dtype or torch.float32
    return b.cast(self, dtype) + b.cast_operand(number(b, other) or other, dtype) * b.cast_operand(alpha, dtype)


def _size_fault(b: Builder, other: Operand) -> str | None:
    return "stock takes only a constant for that number" if isinstance(other, Value) else None


@lowers("mul.Scalar", fault=_size_fault, only=DYNAMO)
def multiply(b: Builder, self: Value, other: Operand) -> Value:
    """What the exporter makes of a product that promotes the tensor, as in `mask * x.size(1)`."""
    dtype = b.results[0].dtype or torch.float32
    return b.cast(self, dtype) * b.cast(other, dtype)


@lowers("sub.Scalar", fault=_size_fault, only=DYNAMO)
def subtract(b: Builder, self: Value, other: Operand, alpha: Operand) -> Value:
    dtype = b.results[0].dtype or torch.float32
    return b.cast(self, dtype) - b.cast(other, dtype) * b.cast_operand(alpha, dtype)


def is_beyond_half(given: object) -> bool:
    """Whether it is a number of which float16 would make infinity, or keep few digits."""
    if not isinstance(given, (int, float)) or given == 0 or not math.isfinite(given):
        return False
    limits = torch.finfo(torch.float16)
    return not limits.tiny <= abs(given) <= limits.max


def _factor_fault(b: Builder, self: Value, other: Operand) -> str | None:
    is_half = isinstance(self, Value) and self.dtype == torch.float16
    return BEYOND_HALF if is_half and is_beyond_half(number(b, other)) else None


def _divisor_fault(b: Builder, self: Value, other: Operand) -> str | None:
    if not isinstance(self, Value) or self.dtype != torch.float16:
        return None
    if not isinstance(other, Value) or other.rank != 0 or other.dtype not in (torch.int32, torch.int64):
        return _factor_fault(b, self, other)
    (count,) = b.known_ints(other) or [None]
    may_be_beyond = count is None or is_beyond_half(count)  # a dynamic size, or a count of elements
    return BEYOND_HALF if may_be_beyond else None


@lowers("mul.Tensor", fault=_factor_fault, only=TORCHSCRIPT)
def half_times_a_number(b: Builder, self: Value, other: Operand) -> Value:
    """PyTorch computes it in float32. `_formulas/library/half_scales.py` is for dynamo, which casts earlier."""
    return b.cast_like(b.cast(self, torch.float32) * b.cast(other, torch.float32), self)


@lowers("div.Tensor", fault=_divisor_fault, only=TORCHSCRIPT)
def half_over_a_number(b: Builder, self: Value, other: Operand) -> Value:
    return b.cast_like(b.cast(self, torch.float32) / b.cast(other, torch.float32), self)


def _clamped_dtype(b: Builder, self: Value, *bounds: Operand | None) -> torch.dtype | None:
    if b.results[0].dtype is not None or self.dtype is None:
        return b.results[0].dtype
    dtype = self.dtype
    for bound in bounds:
        if isinstance(bound, Value) and bound.dtype and bound.rank:
            dtype = torch.promote_types(dtype, bound.dtype)
        elif _is_a_float(bound) and not dtype.is_floating_point:
            dtype = torch.get_default_dtype()
        elif bound is not None and dtype == torch.bool:
            dtype = torch.int64
    return dtype


def _is_a_float(x: Operand | None) -> bool:
    if isinstance(x, Value):
        return x.dtype is not None and x.dtype.is_floating_point
    return isinstance(x, float)


def _clamp_fault(b: Builder, self: Value, min: Operand | None = None, max: Operand | None = None) -> str | None:
    if b.exporter != DYNAMO and self.dtype and _clamped_dtype(b, self, min, max) != self.dtype:
        return "stock casts the bounds to the input's dtype"
    if self.dtype != torch.float64:
        return None
    if b.exporter == DYNAMO:
        if is_rounded_in_float32(min, max):
            return _ROUNDED
        return None
    return "ONNX Runtime has no float64 Clip at opset 11" if b.opset < 12 else None


@lowers("clamp.Tensor", "clamp_min.Tensor", "clamp_max.Tensor", fault=_clamp_fault, only=TORCHSCRIPT)
@lowers("clamp", "clamp_min", "clamp_max", fault=_clamp_fault)
def clamp(b: Builder, self: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    dtype = _clamped_dtype(b, self, min, max)
    if dtype is not None:
        self = b.cast(self, dtype)
    for bound, extreme in ((min, b.maximum), (max, b.minimum)):
        if bound is not None:
            if isinstance(bound, Value):
                bound = b.cast_like(bound, self)
            self = extreme(self, bound)
    return self


def _fill_fault(b: Builder, self: Value, value: Operand) -> str | None:
    return _scalar_fault(b, value, self.dtype)


@lowers("fill.Scalar", fault=_fill_fault, only=DYNAMO)
def fill(b: Builder, self: Value, value: Operand) -> Value:
    return b.expand(b.cast_like(b.like(value, self), self), b.shape(self))
