"""Elementwise arithmetic with constants that stock rounds or drops."""

from __future__ import annotations

import numpy
import torch

from .._core.builder import Builder
from .._core.registry import DYNAMO, lowers
from .._core.value import Operand, Value, is_taken_for_zero

_ROUNDED = "stock rounds a float64 constant to float32"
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


def _clamp_fault(b: Builder, self: Value, min: Operand | None = None, max: Operand | None = None) -> str | None:
    if self.dtype != torch.float64:
        return None
    if b.exporter == DYNAMO:
        if is_rounded_in_float32(min, max):
            return _ROUNDED
        return None
    return "ONNX Runtime has no float64 Clip at opset 11" if b.opset < 12 else None


@lowers("clamp", "clamp_min", "clamp_max", fault=_clamp_fault)
def clamp(b: Builder, self: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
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
