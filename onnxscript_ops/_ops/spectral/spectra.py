"""Singular values, the eigenvalues of symmetric matrices, their vectors, and the pseudoinverse."""

from __future__ import annotations

from typing import NamedTuple

import torch

from ..._core.builder import Builder
from ..._core.registry import always, lowers
from ..._core.value import Int, Operand, Value
from ..axes import constant_flag
from ..promotion import known_dtype
from .batches import Batch, batch_of, identities, nothing, row_products, transposed
from .householder import orthonormal
from .jacobi import with_orthogonal_rows

_FAULT = always("stock has no translation")  # so that a refusal is the error, and no note on PyTorch's


class _Terms(NamedTuple):
    """A scaled matrix as a sum of outer products of orthogonal rows. Of each pair, one is a unit vector."""

    left: Value
    right: Value
    singular_values: Value
    number: Int


def _terms_of(b: Builder, batch: Batch) -> _Terms:
    """The shorter side is rotated, since its size decides the number of steps."""
    short = b.minimum(batch.rows, batch.columns)
    long = b.maximum(batch.rows, batch.columns)
    is_tall = b.cast(batch.rows, torch.int64) > batch.columns
    as_given = b.reshape_exactly(batch.matrices, [batch.count, short, long])
    turned = b.reshape_exactly(transposed(b, batch.matrices), [batch.count, short, long])
    rotated = with_orthogonal_rows(b, b.where(is_tall, turned, as_given), batch.count, short, long)

    both = b.concat([rotated.rotation, rotated.rows], 2)
    left_start = b.cast(is_tall, torch.int64) * short
    right_start = short - left_start
    left = b.slice(both, 2, left_start, left_start + batch.rows)
    right = b.slice(both, 2, right_start, right_start + batch.columns)
    return _Terms(left, right, rotated.lengths, short)


def _require_any_vectors_to_serve(b: Builder) -> None:
    """A file's vectors are as valid as eager's, but may have other signs."""
    doubt = b.export.doubt_about_vectors(b.place())
    if doubt:
        b.refuse_if_strict(f"a file's vectors may have other signs than PyTorch's, and {doubt.cause}", doubt.way_out)


def _singular_values(b: Builder, batch: Batch, terms: _Terms) -> Value:
    return batch.restore(b, terms.singular_values * batch.scales, terms.number)


def _svd(b: Builder, source: Value, is_full: bool, transposes_v: bool) -> list[Value | None]:
    batch = batch_of(b, source)
    terms = _terms_of(b, batch)
    u = None
    v = None
    if b.is_used(0) or b.is_used(2):
        _require_any_vectors_to_serve(b)
    if b.is_used(0):
        width = batch.rows if is_full else terms.number
        vectors = orthonormal(b, terms.left, batch.count, terms.number, batch.rows, width)
        u = batch.restore(b, transposed(b, vectors), batch.rows, width)
    if b.is_used(2):
        width = batch.columns if is_full else terms.number
        vectors = orthonormal(b, terms.right, batch.count, terms.number, batch.columns, width)
        if transposes_v:
            v = batch.restore(b, vectors, width, batch.columns)
        else:
            v = batch.restore(b, transposed(b, vectors), batch.columns, width)
    return [u, _singular_values(b, batch, terms), v]


@lowers("linalg_svdvals")
def svdvals(b: Builder, A: Value) -> Value:
    batch = batch_of(b, A)
    return _singular_values(b, batch, _terms_of(b, batch))


@lowers("linalg_svd", "_linalg_svd", fault=_FAULT)
def linalg_svd(b: Builder, A: Value, full_matrices: bool, compute_uv: bool = True) -> list[Value | None]:
    if not constant_flag(b, compute_uv, "compute_uv"):
        return [nothing(b, A), svdvals(b, A), nothing(b, A)]
    return _svd(b, A, constant_flag(b, full_matrices, "full_matrices"), transposes_v=True)


@lowers("svd", fault=_FAULT)
def svd(b: Builder, self: Value, some: bool, compute_uv: bool) -> list[Value | None]:
    if not constant_flag(b, compute_uv, "compute_uv"):  # which has a formula, outside a script
        raise b.refuse("it is called with compute_uv=False", "Call torch.linalg.svdvals")
    return _svd(b, self, not constant_flag(b, some, "some"), transposes_v=False)


def _eigenpairs(b: Builder, source: Value, triangle: str) -> tuple[Value, Value]:
    """A shift makes each matrix positive definite. Its singular vectors are then its eigenvectors, in their order."""
    batch = batch_of(b, source, triangle)
    size = batch.rows
    bound = b.sqrt(b.reduce("Sum", batch.matrices * batch.matrices, [1, 2], keep=True))
    shifted = identities(b, 1, size, size) * (bound * 2.0) - batch.matrices
    vectors = with_orthogonal_rows(b, shifted, batch.count, size, size).rotation
    values = row_products(b, b.op("MatMul", vectors, batch.matrices), vectors)
    return batch.restore(b, values * batch.scales, size), batch.restore(b, transposed(b, vectors), size, size)


@lowers("linalg_eigvalsh")
def eigvalsh(b: Builder, self: Value, UPLO: str) -> Value:
    values, _ = _eigenpairs(b, self, UPLO)
    return values


@lowers("linalg_eigh", fault=_FAULT)
def eigh(b: Builder, self: Value, UPLO: str) -> list[Value]:
    if b.is_used(1):
        _require_any_vectors_to_serve(b)
    return list(_eigenpairs(b, self, UPLO))


@lowers("_linalg_eigh", fault=_FAULT)
def eigh_or_values(b: Builder, A: Value, UPLO: str, compute_v: bool) -> list[Value]:
    if constant_flag(b, compute_v, "compute_v"):
        return eigh(b, A, UPLO)
    return [eigvalsh(b, A, UPLO), nothing(b, A)]


@lowers(
    *("pinverse", "linalg_pinv", "linalg_pinv.rcond_tensor"),
    *("linalg_pinv.atol_rtol_float", "linalg_pinv.atol_rtol_tensor"),
)
def pinv(
    b: Builder,
    self: Value,
    atol: Operand | None = None,
    rtol: Operand | None = None,
    rcond: Operand | None = None,
    hermitian: bool = False,
) -> Value:
    triangle = "L" if constant_flag(b, hermitian, "hermitian") else None
    batch = batch_of(b, self, triangle)
    terms = _terms_of(b, batch)
    values = terms.singular_values
    relative = rtol if rcond is None else rcond
    is_kept = values > _cutoffs(b, batch, values, atol, relative)
    weights = b.where(is_kept, 1.0 / (values * values) / batch.scales, b.like(0, values))
    # Older ONNX Runtimes fuse a Transpose into a MatMul that has no float64 kernel, so the weights come between them.
    weighted = transposed(b, terms.right) * b.unsqueeze(weights, [1])
    inverse = b.op("MatMul", weighted, terms.left)
    return batch.restore(b, inverse, batch.columns, batch.rows)


def _cutoffs(b: Builder, batch: Batch, values: Value, atol: Operand | None, rtol: Operand | None) -> Value:
    """Up to which a scaled singular value counts as 0. A positive `atol` takes the place of the default `rtol`."""
    absolute = _for_each_matrix(b, batch, 0.0 if atol is None else atol)
    if rtol is None:
        epsilon = torch.finfo(known_dtype(b, batch.source)).eps
        default = b.cast(b.maximum(batch.rows, batch.columns), b.widest_float) * epsilon
        relative = b.where(absolute > 0.0, b.like(0, default), default)
    else:
        relative = _for_each_matrix(b, batch, rtol)
    largest = b.slice(values, 1, 0, 1)
    return b.maximum(absolute / batch.scales, relative * largest)


def _for_each_matrix(b: Builder, batch: Batch, tolerance: Operand) -> Value:
    spread = b.expand(b.cast(tolerance, b.widest_float), b.shape(batch.source, 0, -2))
    return b.reshape_exactly(spread, [batch.count, 1])
