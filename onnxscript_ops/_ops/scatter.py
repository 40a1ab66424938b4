"""Scattering with a reduction, where an index may come more than once."""

from __future__ import annotations

from typing import Any

import torch

from .._core.builder import Builder, work_dtype
from .._core.registry import DYNAMO, TORCHSCRIPT, always, lowers
from .._core.value import HALF_TYPES, Int, Operand, Value
from .axes import constant_axis
from .doubling import bit_length, power_of_two
from .windows import with_trailing_axes

# ScatterElements' name for each reduction, and the opset that it came with.
_REDUCTIONS = {"sum": ("add", 16), "mean": ("add", 16), "prod": ("mul", 16), "amax": ("max", 18), "amin": ("min", 18)}
_REPEATS = "stock keeps one update of an index that is repeated"


def _work_type(x: Value) -> torch.dtype:
    if x.dtype is None or x.dtype.is_floating_point:
        return work_dtype(x.dtype)
    return torch.int64


def _scatter(b: Builder, x: Value, axis: int, index: Value, updates: Value, reduce: str) -> Value:
    """ScatterElements with a reduction. Before its opset, sums are made by sorting."""
    name, since = _REDUCTIONS[reduce]
    if b.opset >= since:
        return b.op("ScatterElements", x, index, updates, axis=axis, reduction=name)
    if name != "add":
        raise b.refuse(
            f"ONNX has no scatter with {reduce!r} before opset {since}", f"Use opset_version={since} or higher"
        )
    return x + _sums_by_sorting(b, x, axis, index, updates)


def _sums_by_sorting(b: Builder, x: Value, axis: int, index: Value, updates: Value) -> Value:
    """Once the updates are in the order of their indices, each run of equal indices is summed by doubling.

    The difference of two running totals would lose a small value after a huge one.
    """
    length = b.size(index, axis)
    order = b.top_indices(index, length, axis, largest=False)
    places, values = (b.op("GatherElements", each, order, axis=axis) for each in (index, updates))
    no_place = places * 0 - 1

    def moved_on(along: Value, filler: Value, distance: Int) -> Value:
        return b.slice(b.concat([b.slice(filler, axis, 0, distance), along], axis), axis, 0, length)

    def step(bit: Int, sums: Value) -> list[Value]:
        distance = power_of_two(b, bit)
        is_in_the_run = b.op("Equal", places, moved_on(places, no_place, distance))
        return [b.where(is_in_the_run, sums + moved_on(sums, sums, distance), sums)]

    unknown_sizes = None
    if x.rank is not None:
        unknown_sizes = (None,) * max(x.rank, 1)
    (sums,) = b.repeat(bit_length(b, length), [values.with_shape(unknown_sizes)], step)
    following = b.concat([b.slice(places, axis, 1), b.slice(no_place, axis, 0, 1)], axis)
    # Only the end of a run has its whole sum. The others go to one more place at the end.
    targets = b.where(b.op("Equal", places, following), b.gather(b.op("Shape", x), axis), places)
    blank = b.expand(b.like(0, sums), b.op("Shape", x))
    blank = b.concat([blank, b.slice(blank, axis, 0, 1)], axis)
    return b.slice(b.op("ScatterElements", blank, targets, sums, axis=axis), axis, 0, -1)


def _reduced(b: Builder, self: Value, axis: int, index: Value, source: Value, reduce: str, include_self: Any) -> Value:
    """`index` has the shape of `source`."""
    if isinstance(include_self, Value):
        raise b.refuse("`include_self` is computed at run time", "Pass True or False")
    work = _work_type(self)
    x = b.cast(self, work)
    updates = b.cast(source, work)
    if self.rank == 0:
        x, index, updates = (b.reshape(each, [-1]) for each in (x, index, updates))
    count = b.op("Shape", x)
    ones = b.expand(b.const(1, work), b.op("Shape", index))
    start = x
    if not include_self:
        if reduce in ("amax", "amin"):  # which starts from any one of its updates
            firsts = updates
        else:
            neutral = 1 if reduce == "prod" else 0
            firsts = ones * neutral
        start = b.op("ScatterElements", x, index, firsts, axis=axis)
    y = _scatter(b, start, axis, index, updates, reduce)
    if reduce == "mean":
        count = b.maximum(_scatter(b, b.expand(b.const(int(include_self), work), count), axis, index, ones, "sum"), 1)
        if work.is_floating_point:
            y = y / count
        else:
            y = (y - y % count) // count
    if self.rank == 0:
        y = b.reshape(y, [])
    return b.cast_like(y, self)


def half_fault(b: Builder, self: Value) -> str | None:
    is_half = self.dtype in HALF_TYPES
    return "ONNX Runtime cannot reduce 16-bit floats in a scatter" if is_half else None


def _scatter_fault(b: Builder, self: Value, reduce: str = "sum", include_self: Any = True) -> str | None:
    if reduce == "mean":
        return "stock has no mean, and may keep the last update in its place"
    fault = half_fault(b, self)
    if not fault and b.opset < _REDUCTIONS[reduce][1]:
        return _REPEATS
    return fault


@lowers("scatter_add", "scatter_reduce.two", fault=_scatter_fault)
def scatter_reduce(
    b: Builder, self: Value, dim: Int, index: Value, src: Value, reduce: str = "sum", include_self: Any = True
) -> Value:
    index = b.cast(index, torch.int64)
    if index.rank != 0 and not (index.is_static and index.shape == src.shape):  # the source may be larger
        sizes = b.op("Shape", index)
        src = b.op("Slice", src, sizes * 0, sizes)
    return _reduced(b, self, constant_axis(b, dim), index, src, reduce, include_self)


@lowers("index_add", "index_reduce", fault=always(_REPEATS), only=TORCHSCRIPT)
@lowers("index_add", "index_reduce", fault=half_fault, only=DYNAMO)
def index_reduce(
    b: Builder,
    self: Value,
    dim: Int,
    index: Value,
    source: Value,
    alpha: Operand = 1,
    reduce: str = "sum",
    include_self: Any = True,
) -> Value:
    rank = b.rank(self)
    work = _work_type(self)
    axis = constant_axis(b, dim) % max(rank, 1)
    with_an_axis = source if source.rank else b.reshape(source, [1])
    updates = b.cast(with_an_axis, work) * b.cast_operand(alpha, work)
    column = with_trailing_axes(b, b.reshape(b.cast(index, torch.int64), [-1]), max(rank, 1) - axis - 1)
    return _reduced(b, self, axis, b.expand(column, b.op("Shape", updates)), updates, reduce, include_self)


@lowers("bincount")
def bincount(b: Builder, self: Value, weights: Value | None, minlength: Int) -> Value:
    places = b.cast(self, torch.int64)
    largest = b.reduce("Max", b.concat([places, b.const([-1])], 0), None)  # also of no elements
    length = b.maximum(largest + 1, minlength)
    if weights is None:
        dtype = torch.int64
        amounts = b.expand(b.const(1), b.op("Shape", places))
    else:
        dtype = torch.float32 if weights.dtype == torch.float32 else torch.float64
        amounts = b.cast(weights, dtype)
    return _scatter(b, b.full([length], 0, dtype).with_shape((None,)), 0, places, amounts, "sum")


def sums_at(b: Builder, x: Value, places: Value, updates: Value) -> Value:
    """`x` with each update added at its place in the flattened tensor."""
    work = _work_type(x)
    operands = b.cast(x, work), places, b.cast(updates, work)
    flat, index, summands = (b.reshape(each, [-1]).with_shape((None,)) for each in operands)
    return b.cast_like(b.reshape_exactly(_scatter(b, flat, 0, index, summands, "sum"), b.shape(x)), x)
