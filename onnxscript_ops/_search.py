"""Binary search as a fixed chain of ONNX nodes."""

from __future__ import annotations

from ._builder import Builder
from ._value import Int, Value


def count_at_most(b: Builder, table: Value, length: Int, queries: Value, zeros: Value, longest: int) -> Value:
    """For each query, count the entries of the sorted last axis of `table` that do not exceed it.

    Every query must be below the last entry. `zeros` is int64 with the shape of `queries`, and
    `longest` bounds a `length` that is known only at run time.
    """
    count = zeros
    for bit in reversed(range(((longest if isinstance(length, Value) else length) - 1).bit_length())):
        probe = b.op("GatherElements", table, b.minimum(count + (2**bit - 1), length - 1), axis=-1)
        count = b.where(queries < probe, count, count + 2**bit)
    return count
