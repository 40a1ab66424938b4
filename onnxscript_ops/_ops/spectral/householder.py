"""QR by Householder reflections. They are LAPACK's, so the factors have eager's signs."""

from __future__ import annotations

from ..._core.builder import Builder
from ..._core.registry import lowers
from ..._core.value import Facts, Int, Operand, Value
from ..matrices import as_one_batch
from .batches import batch_of, identities, is_below_the_diagonal, nothing, row_products, transposed


@lowers("linalg_qr")
def qr(b: Builder, A: Value, mode: str) -> list[Value]:
    batch = batch_of(b, A)
    steps = b.minimum(batch.rows, batch.columns)
    width = batch.rows if mode == "complete" else steps
    reflected, normals = _triangular(b, batch.matrices, batch.rows, steps)
    r = b.slice(reflected, 1, 0, width) * b.unsqueeze(batch.scales, [2])
    r = b.where(is_below_the_diagonal(b, width, batch.columns), b.like(0, r), r)
    r = batch.restore(b, r, width, batch.columns)
    if mode == "r":
        return [nothing(b, A), r]
    q = _reflected_back(b, identities(b, batch.count, batch.rows, width), normals, steps)
    return [batch.restore(b, q, batch.rows, width), r]


@lowers("linalg_householder_product")
def householder_product(b: Builder, input: Value, tau: Value) -> Value:
    """Each normal lies below the diagonal, after a 1 on it. Orthogonal weights that are not square are made so."""
    matrices, count = as_one_batch(b, input)
    rows = b.size(input, -2)
    columns = b.size(input, -1)
    steps = b.size(tau, -1)
    weights = b.reshape_exactly(b.cast(tau, b.widest_float), [count, steps, 1, 1])
    start = identities(b, count, rows, columns).with_shape((None,) * 3)
    normals = b.where(is_below_the_diagonal(b, rows, columns), matrices, start)

    def reflect(number: Int, partial: Value) -> list[Value]:
        place = steps - 1 - number
        normal = b.unsqueeze(b.gather(normals, place, 2), [1])
        return [_reflect(b, partial, normal, b.gather(weights, place, 1))]

    (result,) = b.repeat(steps, [start], reflect, most_unrolled=0)
    return b.reshape_exactly(b.cast_like(result, input), b.shape(input, 0, -2), [rows, columns])


def orthonormal(b: Builder, vectors: Value, count: Int, given: Int, length: Int, wanted: Int) -> Value:
    """From `given` orthogonal rows, the longest first, to `wanted` unit rows that begin with their directions.

    A row of zeros has no direction, and gets one that is orthogonal to all the others.
    """
    reflected, normals = _triangular(b, transposed(b, vectors), length, given)
    diagonal = row_products(b, reflected, identities(b, 1, length, given))
    diagonal = b.slice(diagonal, 1, 0, wanted)
    signs = b.where(diagonal < 0.0, b.like(-1, diagonal), b.like(1, diagonal))
    signed = identities(b, count, length, wanted) * b.unsqueeze(signs, [1])
    return transposed(b, _reflected_back(b, signed, normals, given))


def _triangular(b: Builder, matrices: Value, rows: Int, steps: Int) -> list[Value]:
    """R, and the unit normal of each reflection as [steps, count, 1, rows]."""
    places = b.arange(rows)

    def clear_a_column(number: Value, partial: Value) -> list[Value]:
        column = b.unsqueeze(b.gather(partial, number, 2), [1])
        pivot = b.unsqueeze(b.gather(column, number, 2), [2])
        below = column * b.cast(places > number, b.widest_float)
        rest = b.reduce("Sum", below * below, [2], keep=True)
        length = b.sqrt(pivot * pivot + rest)
        head = pivot + b.where(pivot < 0.0, -length, length)
        normal = below + head * b.cast(b.op("Equal", places, number), b.widest_float)
        unit = normal / b.sqrt(head * head + rest)
        # A column that is clear already is not reflected.
        unit = b.where(rest > 0.0, unit, b.like(0, unit))
        return [_reflect(b, partial, unit), unit]

    start = matrices.with_shape((None,) * 3)
    return b.scan(steps, [start], clear_a_column, Facts(b.widest_float, (None,) * 3))


def _reflected_back(b: Builder, matrices: Value, normals: Value, steps: Int) -> Value:
    def undo_one(number: Int, partial: Value) -> list[Value]:
        return [_reflect(b, partial, b.gather(normals, steps - 1 - number))]

    (result,) = b.repeat(steps, [matrices.with_shape((None,) * 3)], undo_one, most_unrolled=0)
    return result


def _reflect(b: Builder, matrices: Value, normal: Value, weight: Operand = 2.0) -> Value:
    """The default weight is that of a unit normal."""
    along = b.op("MatMul", normal, matrices)
    return matrices - transposed(b, normal) * (along * weight)
