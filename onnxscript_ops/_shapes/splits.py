"""Cutting an axis of dynamic size into a fixed number of pieces."""

from __future__ import annotations

from .._builder import END, Builder
from .._table import DYNAMO, TORCHSCRIPT, lowers
from .._value import Int, Ints, Value


def _pieces(b: Builder, x: Value, dim: Int, starts: list[Int]) -> list[Value]:
    if isinstance(dim, Value) or not b.unpacks_results:
        raise b.refuse("its axis or its number of pieces is known only at run time", "Unpack the pieces into variables")
    return [b.slice(x, dim, start, end) for start, end in zip(starts, [*starts[1:], END])]


def _split_fault(b: Builder, self: Value, dim: Int, split_size: Int = 0) -> str | None:
    if not b.unpacks_results or isinstance(dim, Value):
        return None
    if b.exporter == DYNAMO:
        return "stock fails on a piece size that is computed" if isinstance(split_size, Value) else None
    return None if self.static_size(dim) is not None else "stock takes the pieces of a dynamic axis to be equal"


@lowers("split.Tensor", "unsafe_split.Tensor", fault=_split_fault)
def split(b: Builder, self: Value, split_size: Int, dim: Int) -> list[Value]:
    return _pieces(b, self, dim, [split_size * i if i else 0 for i in range(len(b.results))])


@lowers("chunk", "unsafe_chunk", only=TORCHSCRIPT)
def chunk(b: Builder, self: Value, chunks: Int, dim: int) -> list[Value]:
    return split(b, self, (b.size(self, dim) + chunks - 1) // chunks, dim)


@lowers("tensor_split.sections", fault=_split_fault, only=TORCHSCRIPT)
def tensor_split_evenly(b: Builder, self: Value, dim: int) -> list[Value]:
    size, count = b.size(self, dim), len(b.results)
    return _pieces(b, self, dim, [0, *(size // count * i + b.minimum(size % count, i) for i in range(1, count))])


@lowers("tensor_split.indices", only=TORCHSCRIPT)
def tensor_split_at(b: Builder, self: Value, indices: Ints, dim: int) -> list[Value]:
    cuts = b.vector(indices)
    return _pieces(b, self, dim, [0, *(b.gather(cuts, i) for i in range(len(b.results) - 1))])
