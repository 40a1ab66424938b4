"""Sorting, order statistics, and searching what is sorted."""

from __future__ import annotations

import functools
from typing import Any

import torch

from .._core.builder import Builder
from .._core.registry import DYNAMO, TORCHSCRIPT, lowers
from .._core.value import Int, Operand, Value
from .axes import constant_axis, constant_flag, from_last, to_last
from .doubling import binary_search
from .promotion import comparable, known_dtype

_MOST_COMPARED = 32  # boundaries, with each of which stock compares every element


def _sorted(b: Builder, x: Value, descending: bool = False) -> tuple[Value, Value]:
    """Along the last axis. Equal elements keep their order, and NaN is the largest."""
    dtype = comparable(known_dtype(b, x))
    key = b.cast(x, dtype)
    if dtype.is_floating_point:
        is_nan = b.op("IsNaN", b.cast(key, torch.float32))
        infinity = b.like(torch.inf, key)
        below_infinity = b.minimum(key, torch.finfo(dtype).max)
        key = b.where(is_nan, infinity, below_infinity)
    order = b.top_indices(key, b.size(x, -1), largest=descending)
    return b.op("GatherElements", x, order, axis=-1), order


@lowers("sort.stable", "argsort.stable")
def sort(b: Builder, self: Value, stable: Any, dim: Int, descending: Any) -> list[Value] | Value:
    runtime = b.export.settings.runtime
    if stable is not False and stable is not None and runtime:
        cause = f"{runtime.name} does not promise to keep equal elements in order"
        b.refuse_if_strict(cause, "Leave out stable=True, and make the keys distinct if their order matters")
    both = _sorted(b, to_last(b, self, dim), constant_flag(b, descending, "descending"))
    values, order = (from_last(b, each, self, dim) for each in both)
    if b.name == "aten::argsort":
        return order
    return [values, order]


@lowers("msort", only=TORCHSCRIPT)
def msort(b: Builder, self: Value) -> Value:
    return from_last(b, _sorted(b, to_last(b, self, 0))[0], self, 0)


def _count_numbers(b: Builder, x: Value) -> Value:
    """Of the elements that are not NaN, along the last axis, which stays."""
    is_number = ~b.op("IsNaN", b.cast(x, torch.float32))
    return b.reduce("Sum", b.cast(is_number, torch.int64), [-1], keep=True)


def _reduced(b: Builder, y: Value, x: Value, dim: Int, keepdim: Any) -> Value:
    """`y` has the reduced axis last, with one element."""
    if constant_flag(b, keepdim, "keepdim") and x.rank != 0:
        return from_last(b, y, x, dim)
    return b.squeeze(y, [-1])


@lowers("median", "median.dim", "nanmedian", "nanmedian.dim")
def median(b: Builder, self: Value, dim: Int | None = None, keepdim: Any = False) -> list[Value] | Value:
    if dim is None:
        x = b.reshape(self, [-1])
    else:
        x = to_last(b, self, dim)
    numbers = _count_numbers(b, x)
    length = b.size(x, -1)
    if b.name == "aten::median":  # which gives the first NaN
        place = b.where(numbers < length, numbers, (length - 1) // 2)
    else:
        place = (b.where(numbers > 0, numbers, length) - 1) // 2
    picked = [b.op("GatherElements", each, place, axis=-1) for each in _sorted(b, x)]
    if dim is None:
        return b.squeeze(picked[0], [0])
    return [_reduced(b, each, self, dim, keepdim) for each in picked]


@lowers("kthvalue")
def kthvalue(b: Builder, self: Value, k: Int, dim: Int, keepdim: Any) -> list[Value]:
    picked = (b.slice(each, -1, k - 1, k) for each in _sorted(b, to_last(b, self, dim)))
    return [_reduced(b, each, self, dim, keepdim) for each in picked]


@functools.cache
def _has_exact_ranks() -> bool:
    """Some torch versions find a quantile's place in the input's dtype, and some in float64: ask this one."""
    return torch.arange(11, dtype=torch.float32, device="cpu").quantile(0.3, interpolation="higher").item() == 4


@lowers("quantile", "quantile.scalar", "nanquantile", "nanquantile.scalar", only=TORCHSCRIPT)
def quantile(b: Builder, self: Value, q: Operand, dim: Int | None, keepdim: Any, interpolation: str) -> Value:
    if dim is None:
        x = b.reshape(self, [-1])
    else:
        x = to_last(b, self, dim)
    dtype = known_dtype(b, x)
    numbers = _count_numbers(b, x)
    last = b.size(x, -1) - 1
    work = b.widest_float if _has_exact_ranks() else dtype
    fractions = b.reshape(b.cast(b.cast(q, dtype), work), [-1])
    ranks = fractions * b.cast(b.maximum(numbers - 1, 0), work)
    if b.name == "aten::quantile":  # any NaN is the answer
        ranks = b.where(numbers > last, ranks, b.cast(last, work))
    values, _ = _sorted(b, x)
    below = b.cast(ranks, torch.int64)
    share = ranks - b.cast(below, work)

    def at(is_above: Value | None = None) -> Value:
        """The sorted value just below each rank, or the next one where `is_above`."""
        places = below
        if is_above:
            places = below + b.cast(is_above, torch.int64)
        return b.op("GatherElements", values, places, axis=-1)

    if interpolation == "nearest":  # a tie goes to the even place
        y = at((share > 0.5) | (b.op("Equal", share, 0.5) & (below % 2 > 0)))
    elif interpolation == "higher":
        y = at(share > 0.0)
    else:
        y = at()
    if interpolation == "linear":
        y = y + (at(share > 0.0) - y) * b.cast(share, dtype)
    elif interpolation == "midpoint":
        y = y + (at(share > 0.0) - y) * 0.5

    is_single = not isinstance(q, Value) or b.rank(q) == 0
    if dim is None or self.rank == 0:
        rank = 0
    else:
        rank = b.rank(self) - 1
    if is_single:
        y = b.squeeze(y, [-1])
    else:
        y = b.transpose(y, [rank, *range(rank)])
    if not constant_flag(b, keepdim, "keepdim") or self.rank == 0:
        return y
    if dim is None:
        axes = list(range(b.rank(self)))
    else:
        axes = [constant_axis(b, dim) % b.rank(self)]
    if not is_single:  # the quantiles' own axis comes first
        axes = [axis + 1 for axis in axes]
    return b.unsqueeze(y, axes)


@lowers("searchsorted.Tensor", "searchsorted.Scalar")
def searchsorted(
    b: Builder, sorted_sequence: Value, self: Operand, out_int32: Any, right: Any, side: Any, sorter: Value | None
) -> Value:
    if sorter:
        edges = b.op("GatherElements", sorted_sequence, sorter, axis=-1)
    else:
        edges = sorted_sequence
    points = b.const(self, b.widest_float) if isinstance(self, float) else b.like(self, None)
    dtype = comparable(torch.result_type(_stand_in(b, sorted_sequence), _stand_in(b, points)))
    edges = b.cast(edges, dtype)
    points = b.cast(points, dtype)
    is_right = side == "right" or constant_flag(b, right, "right")

    def is_before(places: Value) -> Value:
        gather = "Gather" if b.rank(sorted_sequence) == 1 else "GatherElements"
        edge = b.op(gather, edges, places, axis=-1)
        if is_right:
            return ~(edge > points)
        return ~((edge > points) | b.op("Equal", edge, points))

    counts = binary_search(b, b.size(sorted_sequence, -1), b.shape(points), is_before)
    if not constant_flag(b, out_int32, "out_int32"):
        return counts
    return b.cast(counts, torch.int32)


def _stand_in(b: Builder, x: Value) -> torch.Tensor:
    """A tensor that torch promotes as it would `x`: one without axes counts for less."""
    shape = () if x.rank == 0 else (0,)
    return torch.empty(shape, dtype=known_dtype(b, x), device="cpu")


def _bucketize_fault(b: Builder, self: Operand, boundaries: Value) -> str | None:
    if boundaries.static_numel is None and b.exporter == DYNAMO:
        return "stock takes as many steps as the example needs"
    is_small = boundaries.static_numel is not None and 0 < boundaries.static_numel <= _MOST_COMPARED
    if is_small or b.exporter == DYNAMO:
        return None
    return "stock compares every element with every boundary"


@lowers("bucketize.Tensor", "bucketize.Scalar", fault=_bucketize_fault)
def bucketize(b: Builder, self: Operand, boundaries: Value, out_int32: Any, right: Any) -> Value:
    return searchsorted(b, boundaries.with_shape(boundaries.shape or (None,)), self, out_int32, right, None, None)
