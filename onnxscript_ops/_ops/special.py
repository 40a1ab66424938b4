"""Functions whose stock formula fails on the axes, in the tails, or past a threshold."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy
import torch

from .._core.builder import Builder, work_dtype
from .._core.registry import DYNAMO, TORCHSCRIPT, always, lowers
from .._core.value import Int, Operand, Value
from .promotion import result_dtype

_SOFTPLUS_IS_LINEAR = 15  # beyond this, float32 cannot tell its two branches apart
_REDUCTIONS = {1: "Mean", 2: "Sum"}  # by aten's codes
_KNEE = 3.0  # where the variable of the series for erfcx is zero


def _is_negative(b: Builder, x: Value) -> Value:
    """Also for -0."""
    return (x < 0.0) | (1.0 / x < 0.0)


@lowers("atan2", fault=always("stock is wrong on the axes"))
def atan2(b: Builder, self: Value, other: Value) -> Value:
    dtype = result_dtype(b, self, other, is_float=True)
    y = b.cast(self, work_dtype(dtype))
    x = b.cast(other, work_dtype(dtype))
    height = b.op("Abs", y)
    width = b.op("Abs", x)
    is_steep = height > width
    slope = b.where(is_steep, width, height) / b.where(is_steep, height, width)
    slope = b.where(b.op("Equal", height, width), b.cast_like(height > 0.0, y), slope)  # both zero, or both infinite
    angle = b.cast_like(b.op("Atan", b.cast(slope, torch.float32)), y)
    if dtype == torch.float64:  # which Atan has no kernel for; one Newton step gains the digits
        sine = b.op("Sin", angle)
        cosine = b.op("Sin", math.pi / 2 - angle)
        angle = angle + (slope * cosine - sine) / (cosine + slope * sine)
    angle = b.where(is_steep, math.pi / 2 - angle, angle)
    angle = b.where(_is_negative(b, x), math.pi - angle, angle)
    return b.cast(b.where(_is_negative(b, y), -angle, angle), dtype)


def _softplus_fault(b: Builder, self: Value, threshold: Operand) -> str | None:
    if self.dtype == torch.float64:
        return "ONNX Runtime has no float64 Softplus"
    ignores_threshold = b.exporter != DYNAMO and (isinstance(threshold, Value) or threshold < _SOFTPLUS_IS_LINEAR)
    return "stock ignores the threshold" if ignores_threshold else None


@lowers("softplus", fault=_softplus_fault)
def softplus(b: Builder, self: Value, beta: Operand, threshold: Operand) -> Value:
    work = work_dtype(self.dtype)
    x = b.cast(self, work)
    scale = b.cast_operand(beta, work)
    z = x * scale
    soft = b.op("Relu", z) + _log1p(b, b.exp(-b.op("Abs", z)))
    return b.cast_like(b.where(z > b.cast_operand(threshold, work), x, soft / scale), self)


_ROUNDED_SIGMOID = always("stock takes the logarithm of a sigmoid that has been rounded to 0")


@lowers("log_sigmoid", fault=_ROUNDED_SIGMOID)
def log_sigmoid(b: Builder, self: Value) -> Value:
    if self.dtype == torch.float64:  # which ONNX Runtime has no Softplus for
        return -softplus(b, -self, beta=1.0, threshold=math.inf)
    return -b.op("Softplus", -self)


@lowers("binary_cross_entropy_with_logits", fault=_ROUNDED_SIGMOID, only=TORCHSCRIPT)
def binary_cross_entropy_with_logits(
    b: Builder, self: Value, target: Value, weight: Value | None, pos_weight: Value | None, reduction: Int
) -> Value:
    if isinstance(reduction, Value):
        raise b.refuse("its reduction is chosen at run time", "Pass a constant")
    of_the_positives = log_sigmoid(b, self) * target
    if pos_weight is not None:
        of_the_positives = of_the_positives * pos_weight
    losses = -(of_the_positives + log_sigmoid(b, -self) * (1.0 - target))
    if weight is not None:
        losses = losses * weight
    if reduction in _REDUCTIONS:
        losses = b.reduce(_REDUCTIONS[reduction], losses, None)
    return b.cast_like(losses, target)


_OVERFLOWS = always("stock overflows in the exponentials")


@lowers("logaddexp", fault=_OVERFLOWS, only=DYNAMO)
def log_add_exp(b: Builder, self: Value, other: Value) -> Value:
    return _log_of_a_sum(b, self, other, log_of_the_base=1.0)


@lowers("logaddexp2", fault=_OVERFLOWS, only=DYNAMO)
def log_add_exp2(b: Builder, self: Value, other: Value) -> Value:
    return _log_of_a_sum(b, self, other, log_of_the_base=math.log(2))


def _log_of_a_sum(b: Builder, first: Value, second: Value, log_of_the_base: float) -> Value:
    dtype = result_dtype(b, first, second, is_float=True)
    x = b.cast(first, work_dtype(dtype))
    y = b.cast(second, work_dtype(dtype))
    gap = b.where(b.op("Equal", x, y), 0.0, b.op("Abs", x - y))  # two equal infinities have none
    excess = _log1p(b, b.exp(gap * -log_of_the_base)) / log_of_the_base
    return b.cast(b.maximum(x, y) + excess, dtype)


def _log1p(b: Builder, x: Value) -> Value:
    """Kahan's correction for the rounding of 1 + x."""
    rounded = x + 1.0
    return b.where(b.op("Equal", rounded, 1.0), x, b.log(rounded) * x / (rounded - 1.0))


@functools.cache
def _erfcx_series(degree: int) -> list[float]:
    """(1 + 2x) erfcx(x) is nearly flat, as a polynomial in (x - knee) / (x + knee)."""
    from scipy.special import erfcx

    def flat(t: Any) -> Any:
        x = _KNEE * (1 + t) / (1 - t)
        return (1 + 2 * x) * erfcx(x)

    chebyshev = numpy.polynomial.chebyshev
    return [float(each) for each in chebyshev.cheb2poly(chebyshev.chebinterpolate(flat, degree))]


def _erfcx_of_size(b: Builder, x: Value) -> Value:
    """erfcx(|x|), from a series in a variable that maps all sizes into -1 to 1."""
    size = b.op("Abs", x)
    t = 1.0 - (2 * _KNEE) / (size + _KNEE)
    terms = 24 if x.dtype == torch.float64 else 11
    *lower, highest = _erfcx_series(terms)
    total = b.like(highest, x)
    for coefficient in reversed(lower):
        total = total * t + coefficient
    return total / (size * 2.0 + 1.0)


_TAILS = always("stock subtracts from 1, which leaves nothing in the tails")


@lowers("special_erfcx", fault=_TAILS)
def erfcx(b: Builder, self: Value) -> Value:
    dtype = result_dtype(b, self, is_float=True)
    x = b.cast(self, work_dtype(dtype))
    mirrored = _erfcx_of_size(b, x)
    return b.cast(b.where(x < 0.0, b.exp(x * x) * 2.0 - mirrored, mirrored), dtype)


@lowers("special_log_ndtr", fault=_TAILS)
def log_ndtr(b: Builder, self: Value) -> Value:
    dtype = result_dtype(b, self, is_float=True)
    x = b.cast(self, work_dtype(dtype)) * math.sqrt(0.5)
    log_tail = b.log(_erfcx_of_size(b, x) * 0.5) - x * x
    return b.cast(b.where(x < 0.0, log_tail, _log1p(b, -b.exp(log_tail))), dtype)


def _logit_fault(b: Builder, eps: Operand | None) -> str | None:
    if isinstance(eps, Value) or (eps or 0) > 0.5:
        return "stock clamps in another order"
    return None


@lowers("logit", fault=_logit_fault)
def logit(b: Builder, self: Value, eps: Operand | None) -> Value:
    dtype = result_dtype(b, self, is_float=True)
    x = b.cast(self, work_dtype(dtype))
    if eps is not None:
        low = b.cast(eps, work_dtype(dtype))
        x = b.where(x < low, low, b.minimum(x, 1.0 - low))
    return b.cast(b.log(x / (1.0 - x)), dtype)
