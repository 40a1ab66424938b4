"""Distributions that are one formula away from a normal or a uniform draw."""

from __future__ import annotations

import math

from ..._core.builder import Builder, work_dtype
from ..._core.registry import always, samples
from ..._core.value import Operand, Value
from . import primitives
from .dtypes import draw_dtype, finite

_FAULT = always("stock's draws are missing, dependent, or infinite at the edge")


@samples("exponential", "exponential_", fault=_FAULT)
def exponential(b: Builder, self: Value, lambd: Operand) -> Value:
    dtype = draw_dtype(b, None, self)
    draw = primitives.waiting_time(b, primitives.uniform(b, primitives.template_like(b, self), work_dtype(dtype)))
    return finite(b, draw / b.cast_operand(lambd, work_dtype(dtype)), dtype, positive=True)


@samples("log_normal", "log_normal_", fault=_FAULT)
def log_normal(b: Builder, self: Value, mean: Operand, std: Operand) -> Value:
    dtype = draw_dtype(b, None, self)
    work = work_dtype(dtype)
    draw = primitives.normal(b, primitives.template_like(b, self), work)
    return finite(b, b.exp(draw * b.cast_operand(std, work) + b.cast_operand(mean, work)), dtype, positive=True)


@samples("cauchy", "cauchy_", fault=_FAULT)
def cauchy(b: Builder, self: Value, median: Operand, sigma: Operand) -> Value:
    dtype = draw_dtype(b, None, self)
    work = work_dtype(dtype)
    draw = primitives.above_zero(b, primitives.uniform(b, primitives.template_like(b, self), work))
    # Tan has no float64 kernel, and near its pole it would round across it.
    ratio = b.op("Sin", (draw - 0.5) * math.pi) / b.op("Sin", b.minimum(draw, 1.0 - draw) * math.pi)
    return finite(b, ratio * b.cast_operand(sigma, work) + b.cast_operand(median, work), dtype)


@samples("geometric", "geometric_", fault=_FAULT)
def geometric(b: Builder, self: Value, p: Operand) -> Value:
    wait = b.cast(primitives.waiting_time(b, primitives.uniform(b, primitives.template_like(b, self))), b.widest_float)
    rate: Operand
    if isinstance(p, Value):
        rate = -b.log(1.0 - b.cast(p, b.widest_float))
    else:
        rate = -math.log1p(-p)
    return finite(b, b.floor(wait / rate) + 1.0, draw_dtype(b, None, self))
