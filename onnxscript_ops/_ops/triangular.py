"""Cholesky factors and triangular systems, with one step for each row.

A matrix that is not positive definite makes eager's `cholesky` raise. A file gives NaN.
"""

from __future__ import annotations

from typing import Any

import torch

from .._core.builder import Builder, work_dtype
from .._core.registry import always, lowers
from .._core.value import Int, Value
from .axes import constant_flag
from .promotion import known_dtype

_FAULT = always("stock has no translation")
_MOST_UNROLLED = 4


def _swapped(b: Builder, matrices: Value, rank: int) -> Value:
    return b.transpose(matrices, [*range(rank - 2), rank - 1, rank - 2])


@lowers("linalg_cholesky", "linalg_cholesky_ex", fault=_FAULT)
def cholesky(b: Builder, self: Value, upper: Any) -> Value | list[Value]:
    rank = b.rank(self)
    n = b.size(self, -1)
    is_upper = constant_flag(b, upper, "upper")
    a = b.cast(self, b.widest_float)
    a = _swapped(b, a, rank) if is_upper else a  # only one triangle is read
    places = b.arange(n)

    def step(k: Int, lower: Value) -> list[Value]:
        known_part = b.op("MatMul", lower, b.unsqueeze(b.gather(lower, k, rank - 2), [-1]))
        rest = b.gather(a, k, rank - 1) - b.squeeze(known_part, [rank - 1])
        column = rest / b.sqrt(b.unsqueeze(b.gather(rest, k, rank - 2), [-1]))
        is_filled = b.op("Equal", places, k) & ~(b.unsqueeze(places, [1]) < k)
        return [b.where(is_filled, b.unsqueeze(column, [-1]), lower)]

    blank = b.full(b.shape(self), 0, b.widest_float).with_shape((None,) * rank)
    (lower,) = b.repeat(n, [blank], step, _MOST_UNROLLED)
    result = _swapped(b, lower, rank) if is_upper else lower
    factor = b.cast_like(result, self)
    if not b.name.endswith("_ex"):
        return factor
    return [factor, _first_bad_pivot(b, lower, n, rank)]


def _first_bad_pivot(b: Builder, lower: Value, n: Int, rank: int) -> Value:
    """LAPACK's `info`: counted from 1, or 0 for none. Every pivot after a bad one is NaN."""
    is_diagonal = b.op("Equal", b.unsqueeze(b.arange(n), [1]), b.arange(n))
    good = b.reduce("Sum", b.cast(is_diagonal & (lower > 0.0), torch.int64), [rank - 2, rank - 1])
    return b.cast(b.where(good < n, good + 1, 0), torch.int32)


@lowers("linalg_solve_triangular")
def solve_triangular(b: Builder, self: Value, B: Value, upper: Any, left: Any, unitriangular: Any) -> Value:
    is_upper = constant_flag(b, upper, "upper")
    is_left = constant_flag(b, left, "left")
    has_unit_diagonal = constant_flag(b, unitriangular, "unitriangular")
    work = work_dtype(known_dtype(b, self))
    n = b.size(self, -1)
    own_rank = b.rank(self)
    rank = max(b.rank(self), b.rank(B))
    a = b.cast(self, work)
    rhs = b.expand(b.cast(B, work), b.shape(self, 0, -2), [1, 1])
    if not is_left:
        a = _swapped(b, a, own_rank)
        rhs = _swapped(b, rhs, rank)
        is_upper = not is_upper
    rows = b.unsqueeze(b.arange(n), [1])

    def step(number: Int, table: Value) -> list[Value]:
        """Solves one row, and takes its share from those that are left."""
        k = n - 1 - number if is_upper else number
        column = b.unsqueeze(b.gather(a, k, own_rank - 1), [-1])
        solved = b.unsqueeze(b.gather(table, k, rank - 2), [rank - 2])
        if not has_unit_diagonal:
            solved = solved / b.unsqueeze(b.gather(column, k, own_rank - 2), [-1])
        is_left_over = rows < k if is_upper else rows > k
        return [b.where(is_left_over, table - column * solved, b.where(b.op("Equal", rows, k), solved, table))]

    (solution,) = b.repeat(n, [rhs.with_shape((None,) * rank)], step, _MOST_UNROLLED)
    if not is_left:
        solution = _swapped(b, solution, rank)
    return b.cast_like(solution, self)
