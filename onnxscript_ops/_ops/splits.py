"""Cutting an axis of dynamic size into a fixed number of pieces, or one piece out of it."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from .._core.builder import END, Builder
from .._core.errors import UnsupportedError
from .._core.registry import DYNAMO, TORCHSCRIPT, lowers
from .._core.value import Int, Ints, Literal, Value
from .axes import constant_axis


def _pieces(b: Builder, x: Value, dim: Int, starts: list[Int]) -> list[Value]:
    axis = constant_axis(b, dim)
    return [b.slice(x, axis, start, end) for start, end in zip(starts, [*starts[1:], END])]


def _unknown_count(b: Builder) -> UnsupportedError:
    return b.refuse("its number of pieces is known only at run time", "Unpack the pieces into variables")


def _split_fault(b: Builder, self: Value, dim: Int, split_size: Int = 0) -> str | None:
    if not b.unpacks_results or isinstance(dim, Value):
        return None
    if b.exporter == DYNAMO:
        return "stock fails on a piece size that is computed" if isinstance(split_size, Value) else None
    if self.static_size(dim) is not None:
        return None
    return "stock takes the pieces of a dynamic axis to be equal"


@lowers("split.Tensor", "unsafe_split.Tensor", fault=_split_fault)
def split(b: Builder, self: Value, split_size: Int, dim: Int) -> list[Value]:
    if not b.unpacks_results:
        raise _unknown_count(b)
    axis = constant_axis(b, dim)
    count = len(b.results)
    starts = [split_size * i if i else 0 for i in range(count + 1)]
    return [b.slice(self, axis, start, end) for start, end in zip(starts, starts[1:])]


@lowers("chunk", "unsafe_chunk", only=TORCHSCRIPT)
def chunk(b: Builder, self: Value, chunks: Int, dim: int) -> list[Value]:
    return split(b, self, (b.size(self, dim) + chunks - 1) // chunks, dim)


def _sections_fault(b: Builder, self: Value, sections: Int, dim: Int) -> str | None:
    if not b.unpacks_results and isinstance(sections, int) and isinstance(dim, int):
        return "few runtimes have Sequence operators"
    return _split_fault(b, self, dim)


@lowers("tensor_split.sections", fault=_sections_fault, only=TORCHSCRIPT)
def tensor_split_evenly(b: Builder, self: Value, sections: Int, dim: int) -> list[Value]:
    size = b.size(self, dim)
    count = len(b.results) if b.unpacks_results else b.settle(sections)
    if isinstance(count, Value):
        raise _unknown_count(b)
    return _pieces(b, self, dim, [0, *(size // count * i + b.minimum(size % count, i) for i in range(1, count))])


def _cuts_fault(b: Builder, indices: Ints) -> str | None:
    known: Sequence[Int | None] | None
    if isinstance(indices, Value):
        known = b.known_ints(indices)
    else:
        known = indices
    if known is None or isinstance(indices, Literal):
        return None
    return "stock takes computed cuts for a number of pieces"


@lowers("tensor_split.indices", fault=_cuts_fault, only=TORCHSCRIPT)
def tensor_split_at(b: Builder, self: Value, indices: Ints, dim: int) -> list[Value]:
    cuts = b.items(indices)
    if cuts is None:
        raise _unknown_count(b)
    return _pieces(b, self, dim, [0, *cuts])


def _narrow_fault(b: Builder, start: Int, length: Int) -> str | None:
    if isinstance(start, Value) and start.dtype not in (torch.int64, None):
        return "stock takes only an int64 start"
    if isinstance(start, Value):
        may_end_at_zero = not b.is_nonnegative(start)
    else:
        may_end_at_zero = start < 0 and (isinstance(length, Value) or start + length == 0)
    return "stock gives nothing for a piece that is counted from the end and reaches it" if may_end_at_zero else None


@lowers("narrow", fault=_narrow_fault, only=TORCHSCRIPT)
def narrow(b: Builder, self: Value, dim: Int, start: Int, length: Int) -> Value:
    axis = constant_axis(b, dim)
    given = b.cast(start, torch.int64)
    first = b.where(given < 0, given + b.size(self, axis), given)
    return b.slice(self, axis, first, first + length)
