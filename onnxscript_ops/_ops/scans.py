"""Running products, extremes and log-sums. Each takes log2(n) passes, and the memory of a few copies of its input."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch

from .._core.builder import Builder
from .._core.registry import always, lowers
from .._core.value import Int, Value
from .axes import from_last, to_last
from .doubling import bit_length, power_of_two
from .promotion import accumulator, comparable, known_dtype

_Combine = Callable[[Value, Sequence[Value], Sequence[Value]], Sequence[Value]]


def _scan(b: Builder, parts: Sequence[Value], length: Int, combine: _Combine) -> Sequence[Value]:
    """Along the last axis, each element meets the one 1, 2, 4, ... places before it, where there is one."""
    places = b.arange(length)

    def step(bit: Int, *own: Value) -> Sequence[Value]:
        sources = places - power_of_two(b, bit)
        return combine(sources > -1, [b.gather(each, b.maximum(sources, 0), -1) for each in own], own)

    return b.repeat(bit_length(b, b.maximum(length - 1, 0)), parts, step)


@lowers("cumprod", fault=always("stock has no translation, or one that needs a table of n by n"))
def cumprod(b: Builder, self: Value, dim: Int, dtype: torch.dtype | None) -> Value:
    own = known_dtype(b, self)
    usual_dtype = own if own.is_floating_point else torch.int64
    dtype = dtype or usual_dtype
    x = to_last(b, b.cast(b.cast(self, dtype), accumulator(b, dtype)), dim)
    (y,) = _scan(b, [x], b.size(x, -1), lambda exists, earlier, own: [own[0] * b.where(exists, earlier[0], 1)])
    return b.cast(from_last(b, y, self, dim), dtype)


@lowers("cummax", "cummin")
def running_extreme(b: Builder, self: Value, dim: Int) -> tuple[Value, Value]:
    dtype = known_dtype(b, self)

    def is_nan(x: Value) -> Value:
        return b.op("IsNaN", b.cast(x, torch.float32))

    def combine(exists: Value, earlier: Sequence[Value], own: Sequence[Value]) -> Sequence[Value]:
        if b.name == "aten::cummax":
            wins = earlier[0] > own[0]
        else:
            wins = earlier[0] < own[0]
        if dtype.is_floating_point:
            wins = wins | (is_nan(earlier[0]) & ~is_nan(own[0]))
        return [b.where(wins, *pair) for pair in zip(earlier, own)]

    x = to_last(b, b.cast(self, comparable(dtype)), dim)
    length = b.size(x, -1)
    values, places = _scan(b, [x, b.expand(b.arange(length), b.shape(x)).with_shape(x.shape)], length, combine)
    return b.cast(from_last(b, values, self, dim), dtype), from_last(b, places, self, dim)


@lowers("logcumsumexp", fault=always("stock overflows, or has no translation"))
def logcumsumexp(b: Builder, self: Value, dim: Int) -> Value:
    def combine(exists: Value, earlier: Sequence[Value], own: Sequence[Value]) -> Sequence[Value]:
        first = b.where(exists, earlier[0], -torch.inf)
        second = own[0]
        gap = b.where(b.op("Equal", first, second), b.like(0, second), b.op("Abs", first - second))  # two infinities
        return [b.where(first > second, first, second) + b.log(b.exp(-gap) + 1.0)]

    x = to_last(b, b.cast(self, b.widest_float), dim)
    (y,) = _scan(b, [x], b.size(x, -1), combine)
    return b.cast_like(from_last(b, y, self, dim), self)
