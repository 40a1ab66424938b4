"""Reading and writing `x[indices]`, where some indices are tensors: lists of places, or masks."""

from __future__ import annotations

from typing import Any

import torch

from .._core.builder import Builder
from .._core.registry import DYNAMO, TORCHSCRIPT, always, lowers
from .._core.value import Value
from .axes import constant_flag
from .scatter import half_fault, sums_at

_MASK_AMONG_OTHERS = "stock misreads a mask that is not the only index"


def _is_a_mask(index: Value | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


class _Selection:
    """The indexed axes are moved to the front, where GatherND and ScatterND want them."""

    def __init__(self, b: Builder, x: Value, indices: list[Value | None]) -> None:
        by_axis = [each for index in indices for each in _lists_of_places(b, index)]
        indexed = {axis: index for axis, index in enumerate(by_axis) if index is not None}
        self.other_axes = [axis for axis in range(b.rank(x)) if axis not in indexed]
        self.order = [*indexed, *self.other_axes]
        self.places = {axis: b.where(index < 0, index + b.size(x, axis), index) for axis, index in indexed.items()}
        self.rank = max(map(b.rank, indexed.values()))  # of the places, once they are broadcast
        # In `x[indices]`, the axes of the places stay where they are if those are neighbours, and otherwise come first.
        are_neighbours = max(indexed) - min(indexed) < len(indexed)
        earlier = min(indexed) if are_neighbours else 0
        own = range(earlier, earlier + self.rank)
        self.order_of_values = [*own, *(axis for axis in range(self.rank + len(self.other_axes)) if axis not in own)]

    def shape_of_places(self, b: Builder) -> Value:
        first, *others = self.places.values()
        return b.op("Shape", sum(others, first))

    def coordinates(self, b: Builder) -> Value:
        """With one more axis at the end."""
        shape = self.shape_of_places(b)
        broadcast = [b.expand(each, shape).with_shape((None,) * self.rank) for each in self.places.values()]
        return b.concat([b.unsqueeze(each, [self.rank]) for each in broadcast], self.rank)


def _lists_of_places(b: Builder, index: Value | None) -> list[Value | None]:
    """A mask stands for one list for each of its axes."""
    if index is None:
        return [None]
    if not _is_a_mask(index):
        return [b.cast(index, torch.int64)]
    found = b.op("NonZero", b.cast(index, torch.bool))
    return [b.gather(found, axis).with_shape((None,)) for axis in range(b.rank(index))]


def _permuted(b: Builder, x: Value, order: list[int]) -> Value:
    if order == sorted(order):
        return x
    return b.transpose(x, order)


def _inverse(order: list[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def _dtypes_fault(indices: list[Value | None]) -> str | None:
    dtypes = {each.dtype for each in indices if each is not None}
    return "stock cannot take int32 indices beside others" if torch.int32 in dtypes and len(dtypes) > 1 else None


def _fault(b: Builder, self: Value, indices: list[Value | None]) -> str | None:
    given = [each for each in indices if each is not None]
    if any(each.rank is None for each in (self, *given)):
        return None
    masks = list(filter(_is_a_mask, given))
    has_a_wide_mask = any(each.rank != 1 for each in masks)
    if b.exporter == DYNAMO:
        if any(each.dtype == torch.uint8 for each in masks):
            return "stock takes a mask of bytes for a list of places"
        is_misread = len(given) > 1 and (has_a_wide_mask or 0 < len(masks) < len(given))
        return _MASK_AMONG_OTHERS if is_misread else _dtypes_fault(indices)
    if (masks and len(given) > 1) or (has_a_wide_mask and len(indices) > 1):
        return _MASK_AMONG_OTHERS
    if len(given) > 1 and any(0 in (each.shape or ()) for each in given):
        return "stock ends the process for an empty index beside other indices"
    # Stock adds several indices up to one, which is right only if all but the first count from the start.
    if not all(map(b.is_nonnegative, given[1:])):
        return "stock misreads a negative index beside other indices"
    return None


@lowers("index.Tensor", fault=_fault)
def index(b: Builder, self: Value, indices: list[Value | None]) -> Value:
    selection = _Selection(b, self, indices)
    picked = b.op("GatherND", _permuted(b, self, selection.order), selection.coordinates(b))
    picked = picked.with_shape((None,) * len(selection.order_of_values))
    return _permuted(b, picked, _inverse(selection.order_of_values))


def _accumulation_fault(b: Builder, accumulate: bool | Value) -> str | None:
    return None if accumulate is False else "stock keeps one update of an index that is repeated"


def _write_fault(b: Builder, self: Value, indices: list[Value | None], accumulate: bool | Value) -> str | None:
    if accumulate is False:
        return _dtypes_fault(indices)
    return _dtypes_fault(indices) or half_fault(b, self)


@lowers("index_put", fault=_accumulation_fault, only=TORCHSCRIPT)
@lowers("index_put", fault=_write_fault, only=DYNAMO)
@lowers("_index_put_impl", fault=always("stock misplaces these values, or cannot broadcast them"), only=TORCHSCRIPT)
def index_put(b: Builder, self: Value, indices: list[Value | None], values: Value, accumulate: Any) -> Value:
    selection = _Selection(b, self, indices)
    other_sizes = [b.size(self, axis) for axis in selection.other_axes]
    updates = _with_rank(b, values, len(selection.order_of_values))
    updates = _permuted(b, updates, selection.order_of_values)
    updates = b.expand(updates, b.vector(selection.shape_of_places(b), other_sizes))
    if constant_flag(b, accumulate, "accumulate"):
        return sums_at(b, self, _flat_places(b, self, selection), updates)
    moved = _permuted(b, self, selection.order)
    written = b.op("ScatterND", moved, selection.coordinates(b), b.cast_like(updates, self))
    return _permuted(b, written.with_shape((None,) * len(selection.order)), _inverse(selection.order))


def _with_rank(b: Builder, values: Value, rank: int) -> Value:
    """By adding or dropping leading axes of size 1."""
    missing = rank - b.rank(values)
    if missing > 0:
        return b.unsqueeze(values, list(range(missing)))
    if missing < 0:
        return b.squeeze(values, list(range(-missing)))
    return values


def _flat_places(b: Builder, x: Value, selection: _Selection) -> Value:
    """For each update, its place in the flattened `x`."""
    sizes = b.sizes(x)
    strides = [b.product(sizes[axis + 1 :]) for axis in range(len(sizes))]
    places = b.const(0)
    for axis, index in selection.places.items():
        places = places + index * strides[axis]
    for axis in selection.other_axes:
        places = b.unsqueeze(places, [-1]) + b.arange(sizes[axis]) * strides[axis]
    return places
