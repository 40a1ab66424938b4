"""Scattering with a reduction, where an index may come more than once."""

from __future__ import annotations

from typing import Any

import torch

from .._core.builder import Builder, work_dtype
from .._core.registry import DYNAMO, TORCHSCRIPT, always, lowers
from .._core.value import Int, Operand, Value
from .axes import constant_axis
from .windows import with_trailing_axes

# ScatterElements' name for each reduction, and the opset that it came with.
_REDUCTIONS = {"sum": ("add", 16), "mean": ("add", 16), "prod": ("mul", 16), "amax": ("max", 18), "amin": ("min", 18)}
_REPEATS = "stock keeps one update of an index that is repeated"


def _work_type(x: Value) -> torch.dtype:
    return work_dtype(x.dtype) if x.dtype is None or x.dtype.is_floating_point else torch.int64


def _scatter(b: Builder, x: Value, axis: int, index: Value, updates: Value, reduce: str) -> Value:
    name, since = _REDUCTIONS[reduce]
    if b.opset >= since:
        return b.op("ScatterElements", x, index, updates, axis=axis, reduction=name)
    if name != "add":
        raise b.refuse(
            f"ONNX has no scatter with {reduce!r} before opset {since}", f"Use opset_version={since} or higher"
        )
    return x + _sums_by_sorting(b, x, axis, index, updates)


def _sums_by_sorting(b: Builder, x: Value, axis: int, index: Value, updates: Value) -> Value:
    """Once the updates are in the order of their indices, each sum is the difference of two running totals."""
    order = b.top_indices(index, b.gather(b.op("Shape", index), axis), axis, largest=False)
    places, values = (b.op("GatherElements", each, order, axis=axis) for each in (index, updates))
    is_float = x.dtype != torch.int64
    wide = b.cast(values, b.widest_float) if is_float else values
    # Updates that are not wanted go to one more place at the end.
    spare, blank = b.gather(b.op("Shape", x), axis), b.expand(b.like(0, wide), b.op("Shape", x))
    blank = b.concat([blank, b.slice(blank, axis, 0, 1)], axis)

    def written(where: Value, what: Value) -> Value:
        return b.slice(b.op("ScatterElements", blank, b.where(where, places, spare), what, axis=axis), axis, 0, -1)

    is_finite = b.op("Abs", wide) < (torch.inf if is_float else torch.iinfo(torch.int64).max)
    finite, edge = b.where(is_finite, wide, 0), b.slice(places, axis, 0, 1) * 0 - 1
    is_first = ~b.op("Equal", places, b.concat([edge, b.slice(places, axis, 0, -1)], axis))
    is_last = ~b.op("Equal", places, b.concat([b.slice(places, axis, 1), edge], axis))
    totals = b.op("CumSum", finite, b.const(axis))
    return b.cast_like(written(is_last, totals) - written(is_first, totals - finite) + written(~is_finite, wide), x)


def _reduced(b: Builder, self: Value, axis: int, index: Value, source: Value, reduce: str, include_self: Any) -> Value:
    """`index` has the shape of `source`."""
    if isinstance(include_self, Value):
        raise b.refuse("`include_self` is computed at run time", "Pass True or False")
    work = _work_type(self)
    x, updates = b.cast(self, work), b.cast(source, work)
    if self.rank == 0:
        x, index, updates = (b.reshape(each, [-1]) for each in (x, index, updates))
    count, ones = b.op("Shape", x), b.expand(b.const(1, work), b.op("Shape", index))
    start = x
    if not include_self:  # an extreme starts from any one of its updates
        start = b.op(
            "ScatterElements", x, index, updates if reduce[0] == "a" else ones * int(reduce == "prod"), axis=axis
        )
    y = _scatter(b, start, axis, index, updates, reduce)
    if reduce == "mean":
        count = b.maximum(_scatter(b, b.expand(b.const(int(include_self), work), count), axis, index, ones, "sum"), 1)
        y = y / count if work.is_floating_point else (y - y % count) // count
    return b.cast_like(b.reshape(y, []) if self.rank == 0 else y, self)


def _half_fault(b: Builder, self: Value) -> str | None:
    is_half = self.dtype in (torch.float16, torch.bfloat16)
    return "ONNX Runtime cannot reduce 16-bit floats in a scatter" if is_half else None


def _scatter_fault(b: Builder, self: Value, reduce: str = "sum", include_self: Any = True) -> str | None:
    if reduce == "mean":
        return "stock has no mean, and may keep the last update in its place"
    return _half_fault(b, self) or (_REPEATS if b.opset < _REDUCTIONS[reduce][1] else None)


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
@lowers("index_add", "index_reduce", fault=_half_fault, only=DYNAMO)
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
    rank, work = b.rank(self), _work_type(self)
    axis = constant_axis(b, dim) % max(rank, 1)
    updates = b.cast(source if source.rank else b.reshape(source, [1]), work) * b.cast_operand(alpha, work)
    column = with_trailing_axes(b, b.reshape(b.cast(index, torch.int64), [-1]), max(rank, 1) - axis - 1)
    return _reduced(b, self, axis, b.expand(column, b.op("Shape", updates)), updates, reduce, include_self)
