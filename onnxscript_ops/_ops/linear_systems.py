"""Inverses, solutions and determinants, by Gauss-Jordan elimination with partial pivoting.

A singular matrix makes eager's `inv` and `solve` raise. A file gives infinities and NaN.
"""

from __future__ import annotations

from typing import Any

import torch

from .._core.builder import Builder
from .._core.registry import always, lowers
from .._core.value import Int, Value
from .axes import constant_flag
from .matrices import as_one_batch, is_on_the_diagonal
from .promotion import known_dtype

_FAULT = always("stock has no translation")
_MOST_UNROLLED = 4
_ROUNDING = 2.0**-30  # below what float32 resolves, and far above what float64 loses


def _eliminate(b: Builder, matrices: Value, n: Int, rounding: float = 0.0) -> tuple[Value, Value]:
    """From [..., n, m] to the reduced rows as [batch, n, m], and the pivots, negated at each swap, as [batch, n].

    An element that cancels to less than `rounding` of itself becomes zero, so that it cannot serve as a pivot.
    """
    start, count = as_one_batch(b, matrices)
    rows = b.arange(n)

    def step(k: Int, table: Value, pivots: Value) -> list[Value]:
        is_own = b.op("Equal", rows, k)
        scores = b.where(rows < k, b.like(-1, table), b.op("Abs", b.gather(table, k, 2)))
        best = b.op("ArgMax", scores, axis=1, keepdims=1)
        order = b.where(is_own, best, b.where(b.op("Equal", rows, best), b.cast(k, torch.int64), rows))
        table = b.op("GatherElements", table, b.expand(b.unsqueeze(order, [2]), b.op("Shape", table)), axis=1)
        row = b.gather(table, k, 1)
        column = b.unsqueeze(b.gather(table, k, 2), [2])
        pivot = b.unsqueeze(b.gather(row, k, 1), [1])
        scaled = b.unsqueeze(row / b.where(b.op("Equal", pivot, 0), b.like(1, pivot), pivot), [1])
        signed = b.where(b.op("Equal", best, k), pivot, -pivot)
        reduced = table - column * scaled
        if rounding:
            reduced = b.where(b.op("Abs", reduced) < b.op("Abs", table) * rounding, b.like(0, table), reduced)
        return [b.where(b.unsqueeze(is_own, [1]), scaled, reduced), b.where(is_own, signed, pivots)]

    carried = start.with_shape((None,) * 3), b.full([count, n], 0, b.widest_float).with_shape((None,) * 2)
    table, pivots = b.repeat(n, carried, step, _MOST_UNROLLED)
    return table, pivots


def _solved(b: Builder, a: Value, rhs: Value, n: Int) -> tuple[Value, Value]:
    """The solution, and LAPACK's `info` for each matrix. Both operands have the same leading sizes."""
    has_spare_digits = b.widest_float == torch.float64 and a.dtype not in (torch.float64, None)
    rounding = _ROUNDING if has_spare_digits else 0.0
    table, pivots = _eliminate(b, b.concat([a, rhs], -1), n, rounding)
    zeros = b.cast(b.op("Equal", pivots, 0), torch.float32)
    is_singular = b.reduce("Sum", zeros, [1]) > 0.0
    solution = b.slice(table, 2, n) / b.unsqueeze(b.cast(~is_singular, b.widest_float), [1, 2])
    info = (b.op("ArgMax", zeros, axis=1, keepdims=0) + 1) * b.cast(is_singular, torch.int64)
    return b.reshape_exactly(solution, b.shape(rhs)), b.reshape_exactly(b.cast(info, torch.int32), b.shape(rhs, 0, -2))


@lowers("linalg_inv", "linalg_inv_ex", "inverse", fault=_FAULT)
def inverse(b: Builder, A: Value | None = None, self: Value | None = None) -> list[Value] | Value:
    a: Any = A or self
    n = b.size(a, -1)
    identity = b.cast_like(is_on_the_diagonal(b, n, n), a)
    result, info = _solved(b, a, b.expand(identity, b.shape(a)).with_shape(a.shape), n)
    if b.name.endswith("_ex"):
        return [b.cast_like(result, a), info]
    return b.cast_like(result, a)


def _is_vector(b: Builder, a: Value, rhs: Value) -> bool:
    if b.rank(rhs) == 1 or b.rank(rhs) != b.rank(a) - 1:
        return rhs.rank == 1
    if b.results[0].rank is not None:
        return b.results[0].rank == rhs.rank
    if not (a.is_static and rhs.is_static):
        raise b.refuse("B may be vectors or matrices, depending on its sizes", "Pass B.unsqueeze(-1) for vectors")
    return (a.shape or ())[:-1] == rhs.shape


@lowers("linalg_solve", "linalg_solve_ex", "_linalg_solve_ex", fault=_FAULT)
def solve(b: Builder, A: Value, B: Value, left: Any) -> list[Value | None] | Value:
    if B.static_numel == 0 and b.name == "aten::linalg_solve" and b.results[0].shape == B.shape:
        return B
    is_vector = _is_vector(b, A, B)
    is_left = constant_flag(b, left, "left")
    rank_of_matrices = b.rank(B) + 1 if is_vector else b.rank(B)
    rank = max(b.rank(A), rank_of_matrices)
    if is_left:
        swap = list(range(rank))
    else:
        swap = [*range(rank - 2), rank - 1, rank - 2]
    rhs = b.unsqueeze(B, [-1]) if is_vector else B
    a = b.expand(A, b.shape(rhs, 0, -2), [1, 1])
    rhs = b.expand(rhs, b.shape(a, 0, -2), [1, 1])
    result, info = _solved(b, b.transpose(a, swap), b.transpose(rhs, swap), b.size(A, -1))
    added_axes = [-1] if is_vector else []
    result = b.cast_like(b.squeeze(b.transpose(result, swap), added_axes), A)
    if not b.name.endswith("_ex"):
        return result
    if b.is_used(len(b.results) - 1):  # which has the leading sizes of A alone
        info = _solved(b, A, A, b.size(A, -1))[1]
    return [result, *_without_factors(b, 1, len(b.results) - 1), info]


def _without_factors(b: Builder, start: int, end: int) -> list[None]:
    if any(map(b.is_used, range(start, end))):
        raise b.refuse("its LU factors are used", "Call torch.linalg.solve, det or slogdet")
    return [None] * (end - start)


def _determinant_fault(b: Builder, A: Value | None = None, self: Value | None = None) -> str | None:
    if not b.has("Det"):
        return "the target runtime has no Det"
    if "log" in b.name and b.name != "aten::logdet":
        return "stock overflows on the way to the logarithm"
    if known_dtype(b, A or self) == torch.float32:
        return None
    return "ONNX Runtime has Det for float32 only"


@lowers(
    *("det", "linalg_det", "_linalg_det", "logdet", "slogdet", "linalg_slogdet", "_linalg_slogdet"),
    fault=_determinant_fault,
)
def determinant(b: Builder, A: Value | None = None, self: Value | None = None) -> list[Value | None] | Value:
    a: Any = A or self
    pivots = _eliminate(b, a, b.size(a, -1))[1]
    logarithm = b.reduce("Sum", b.log(b.op("Abs", pivots)), [1])
    flips = b.reduce("Sum", b.cast(pivots < 0.0, torch.int64), [1]) % 2
    sign = b.cast(1 - flips * 2, b.widest_float) * b.cast(logarithm > -torch.inf, b.widest_float)
    if "slogdet" in b.name:
        parts = [sign, logarithm]
    elif b.name == "aten::logdet":
        parts = [logarithm + b.log(sign)]
    else:
        parts = [sign * b.exp(logarithm)]
    results = [b.reshape_exactly(b.cast_like(each, a), b.shape(a, 0, -2)) for each in parts]
    if len(b.results) == 1:
        return results[0]
    return [*results, *_without_factors(b, len(results), len(b.results))]
