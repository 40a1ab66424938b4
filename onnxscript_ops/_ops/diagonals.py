"""Reading and building diagonals."""

from __future__ import annotations

import torch

from .._core.builder import Builder
from .._core.registry import TORCHSCRIPT, lowers
from .._core.value import Int, Value
from .axes import constant_axis
from .promotion import accumulator, known_dtype


def _on_a_diagonal(b: Builder, x: Value, offset: Int) -> Value:
    """[..., n] to [..., n + |offset|, n + |offset|]"""
    above = b.maximum(offset, 0)
    below = b.maximum(-offset, 0)
    length = b.size(x, -1)
    places = b.arange(length + above + below)
    own = b.gather(x, b.minimum(b.maximum(places - below, 0), length - 1), -1)
    return b.where(b.op("Equal", b.unsqueeze(places, [1]) + offset, places), b.unsqueeze(own, [-1]), 0)


def _diagonal(b: Builder, x: Value, offset: Int) -> Value:
    """[..., rows, columns] to [..., n]"""
    rows = b.size(x, -2)
    columns = b.size(x, -1)
    above = b.maximum(offset, 0)
    below = b.maximum(-offset, 0)
    steps = b.arange(b.maximum(b.minimum(rows - below, columns - above), 0))
    flat = b.reshape_exactly(x, b.shape(x, 0, -2), [rows * columns])
    return b.gather(flat, steps * (columns + 1) + (below * columns + above), -1)


def _eye_fault(b: Builder, dtype: torch.dtype | None) -> str | None:
    if dtype in (None, torch.float32, torch.float64, torch.int32, torch.int64):
        return None
    return "ONNX Runtime has no EyeLike for that dtype"


@lowers("eye", "eye.m", fault=_eye_fault, only=TORCHSCRIPT)
def eye(b: Builder, n: Int, dtype: torch.dtype | None, m: Int | None = None) -> Value:
    rows = b.unsqueeze(b.arange(n), [1])
    columns = b.arange(n if m is None else m)
    return b.cast(b.op("Equal", rows, columns), dtype or torch.get_default_dtype())


@lowers("diag", only=TORCHSCRIPT)
def diag(b: Builder, self: Value, diagonal: Int) -> Value:
    if b.rank(self) == 1:
        return _on_a_diagonal(b, self, diagonal)
    return _diagonal(b, self, diagonal)


def _diagonal_fault(b: Builder, self: Value) -> str | None:
    if self.dtype in (torch.float32, None):
        return None
    return "stock is written for float32 alone"


@lowers("diagonal", fault=_diagonal_fault, only=TORCHSCRIPT)
def diagonal(b: Builder, self: Value, offset: Int, dim1: Int, dim2: Int) -> Value:
    rank = b.rank(self)
    matrix_axes = [constant_axis(b, dim) % rank for dim in (dim1, dim2)]
    order = [*(axis for axis in range(rank) if axis not in matrix_axes), *matrix_axes]
    return _diagonal(b, b.transpose(self, order).with_shape(tuple(map(self.static_size, order))), offset)


@lowers("diagflat", only=TORCHSCRIPT)
def diagflat(b: Builder, self: Value, offset: Int) -> Value:
    return _on_a_diagonal(b, b.reshape(self, [-1]), offset)


@lowers("diag_embed", only=TORCHSCRIPT)
def diag_embed(b: Builder, self: Value, offset: Int, dim1: Int, dim2: Int) -> Value:
    rank = b.rank(self) + 1
    order = list(range(rank - 2))
    for place, axis in sorted(
        (constant_axis(b, dim) % rank, axis) for dim, axis in ((dim1, rank - 2), (dim2, rank - 1))
    ):
        order.insert(place, axis)
    return b.transpose(_on_a_diagonal(b, self, offset), order)


@lowers("trace", only=TORCHSCRIPT)
def trace(b: Builder, self: Value) -> Value:
    dtype = known_dtype(b, self)
    total = b.reduce("Sum", b.cast(_diagonal(b, self, 0), accumulator(b, dtype)), None)
    if not dtype.is_floating_point:
        return total
    return b.cast(total, dtype)
