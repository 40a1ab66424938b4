"""The exponential of a matrix, by scaling and squaring. Orthogonal weights and some flows are made with it."""

from __future__ import annotations

import math

import torch

from .._core.builder import Builder
from .._core.registry import lowers
from .._core.value import Int, Value
from .matrices import is_on_the_diagonal

_DEGREE = 14  # of the Taylor series, which is then exact to float64 for a norm of a half
_MOST_SQUARINGS = 64  # which ends the loop for a matrix that is not finite


@lowers("linalg_matrix_exp")
def matrix_exp(b: Builder, self: Value) -> Value:
    rank = b.rank(self)
    size = b.size(self, -1)
    a = b.cast(self, b.widest_float)
    # The sum of all sizes bounds the norm. Each matrix of a batch is halved as often as it needs.
    bound = b.reduce("Sum", b.op("Abs", a), [rank - 2, rank - 1], keep=True)
    bits = b.cast(b.log(bound + 1.0) / math.log(2), torch.int64)
    halvings = b.clamp(bits + 2, 0, _MOST_SQUARINGS)
    small = a / b.op("Pow", b.like(2, a), b.cast(halvings, b.widest_float))

    identity = b.cast(is_on_the_diagonal(b, size, size), b.widest_float)
    series = identity + small / _DEGREE
    for order in reversed(range(1, _DEGREE)):
        series = identity + b.op("MatMul", small, series) / order

    def square(number: Int, power: Value) -> list[Value]:
        return [b.where(halvings > number, b.op("MatMul", power, power), power)]

    most = b.reduce("Max", halvings, None)
    (result,) = b.repeat(most, [series.with_shape((None,) * rank)], square)
    return b.cast_like(result, self)
