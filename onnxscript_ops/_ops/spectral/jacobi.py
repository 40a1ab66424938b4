"""One-sided Jacobi: pairs of a matrix's rows are rotated until all its rows are orthogonal.

The rows' lengths are then the singular values. An identity matrix that is rotated along gives the singular vectors.
"""

from __future__ import annotations

from typing import NamedTuple

import torch

from ..._core.builder import Builder
from ..._core.value import Int, Value
from .batches import identities, row_products

_MOST_SWEEPS = 60  # about ten are needed, and the others do nothing
_ROUNDINGS = 8  # two rows are orthogonal if their cosine is within this many epsilons of 0


class Rotated(NamedTuple):
    """`rows` is `rotation` times the matrix. All three are sorted by length, the longest first."""

    rows: Value
    rotation: Value
    lengths: Value


def with_orthogonal_rows(b: Builder, matrices: Value, count: Int, rows: Int, columns: Int) -> Rotated:
    """The matrices have no more rows than columns, and elements of about 1 at most."""
    places = b.arange(rows)
    size = b.cast(rows, torch.int64)

    def rotate(number: Int, table: Value, rotations: Value) -> list[Value]:
        # Each row meets each other one once in a sweep. One that meets itself stays.
        partners = (size + number - places) % size
        tangents = _tangents(b, b.slice(table, 2, 0, columns), places, partners)
        cosines = 1.0 / b.sqrt(tangents * tangents + 1.0)
        turned = table - b.unsqueeze(tangents, [2]) * b.gather(table, partners, 1)
        return [turned * b.unsqueeze(cosines, [2]), rotations + b.reduce("Sum", b.op("Abs", tangents), None)]

    def sweep(_: Int, table: Value, rotations: Value) -> list[Value]:
        steps = size * b.cast(~b.op("Equal", rotations, 0.0), torch.int64)
        return list(b.repeat(steps, [table, b.like(0, rotations)], rotate))

    start = b.concat([matrices, identities(b, count, rows, rows)], 2).with_shape((None,) * 3)
    table, _ = b.repeat(_MOST_SWEEPS, [start, b.const(1, b.widest_float)], sweep)

    own = b.slice(table, 2, 0, columns)
    lengths = b.sqrt(row_products(b, own, own))
    order = b.top_indices(lengths, rows, axis=1)
    table = b.op("GatherElements", table, b.expand(b.unsqueeze(order, [2]), b.op("Shape", table)), axis=1)
    lengths = b.op("GatherElements", lengths, order, axis=1)
    return Rotated(b.slice(table, 2, 0, columns), b.slice(table, 2, columns), lengths)


def _tangents(b: Builder, matrices: Value, places: Value, partners: Value) -> Value:
    """Of the smaller angle that makes each row orthogonal to its partner, whose tangent is exactly the opposite."""
    squares = row_products(b, matrices, matrices)
    partners_squares = b.gather(squares, partners, 1)
    products = row_products(b, matrices, b.gather(matrices, partners, 1))
    doubled = products + b.gather(products, partners, 1)  # the two may have been rounded otherwise
    gaps = partners_squares - squares
    tie_breaks = b.cast(partners - places, b.widest_float)
    directions = b.op("Sign", b.where(b.op("Equal", gaps, 0.0), tie_breaks, gaps))
    tangents = directions * doubled / (b.op("Abs", gaps) + b.sqrt(gaps * gaps + doubled * doubled))

    epsilon = torch.finfo(b.widest_float).eps
    rounding = b.maximum(b.sqrt(squares * partners_squares), epsilon) * (2 * _ROUNDINGS * epsilon)
    return b.where(b.op("Abs", doubled) > rounding, tangents, b.like(0, tangents))
