"""What the lowerings of linear algebra share."""

from __future__ import annotations

from .._core.builder import Builder
from .._core.value import Int, Value


def as_one_batch(b: Builder, matrices: Value) -> tuple[Value, Int]:
    """From [..., rows, columns] to [count, rows, columns] in the widest float, with that count."""
    count = b.product(b.shape(matrices, 0, -2))
    sizes = [count, b.size(matrices, -2), b.size(matrices, -1)]
    return b.reshape_exactly(b.cast(matrices, b.widest_float), sizes), count


def is_on_the_diagonal(b: Builder, rows: Int, columns: Int) -> Value:
    return b.op("Equal", b.unsqueeze(b.arange(rows), [1]), b.arange(columns))
