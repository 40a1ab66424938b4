"""Matrices of any rank and dtype as one batch in the widest float, and back."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from ..._core.builder import Builder
from ..._core.value import Int, Value
from ..matrices import as_one_batch, is_on_the_diagonal


@dataclass(frozen=True)
class Batch:
    source: Value
    matrices: Value  # [count, rows, columns], each divided by its scale so that no square overflows
    scales: Value  # [count, 1]
    count: Int
    rows: Int
    columns: Int

    def restore(self, b: Builder, result: Value, *sizes: Int) -> Value:
        """With the source's dtype and leading sizes, and then `sizes`."""
        leading = b.shape(self.source, 0, -2)
        return b.reshape_exactly(b.cast_like(result, self.source), leading, list(sizes))


def batch_of(b: Builder, source: Value, triangle: str | None = None) -> Batch:
    """With a `triangle`, "L" or "U", the matrices are the symmetric ones that it describes."""
    matrices, count = as_one_batch(b, source)
    rows = b.size(source, -2)
    columns = b.size(source, -1)
    if triangle:
        matrices = _mirrored(b, matrices, rows, triangle)
    largest = b.reduce("Max", b.op("Abs", matrices), [1, 2])
    scales = b.unsqueeze(b.where(largest > 0.0, largest, 1.0), [1])
    return Batch(source, matrices / b.unsqueeze(scales, [2]), scales, count, rows, columns)


def _mirrored(b: Builder, matrices: Value, size: Int, triangle: str) -> Value:
    is_lower = is_below_the_diagonal(b, size, size)
    if triangle.upper() == "L":
        return b.where(is_lower, matrices, transposed(b, matrices))
    return b.where(is_lower, transposed(b, matrices), matrices)


def is_below_the_diagonal(b: Builder, rows: Int, columns: Int) -> Value:
    return b.unsqueeze(b.arange(rows), [1]) > b.arange(columns)


def identities(b: Builder, count: Int, rows: Int, columns: Int) -> Value:
    identity = b.cast(is_on_the_diagonal(b, rows, columns), b.widest_float)
    return b.expand(identity, [count, rows, columns])


def transposed(b: Builder, matrices: Value) -> Value:
    return b.transpose(matrices, [0, 2, 1])


def row_products(b: Builder, first: Value, second: Value) -> Value:
    """The dot product of each row with its counterpart, as [count, rows]."""
    return b.reduce("Sum", first * second, [2])


def nothing(b: Builder, like: Value) -> Value:
    """PyTorch's stand-in for a factor that was not asked for."""
    return b.cast_like(b.const([], torch.float32), like)
