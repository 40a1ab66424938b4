"""Resizing to the nearest pixel, where a runtime's Resize would pick another than PyTorch.

For place p of the result, PyTorch takes `p * (size / count)` and ONNX Runtime `p / (count / size)`, both in float32.
Where that should be whole, one of them may be just below. From 28 pixels to 4, the second is then 6 and not 7.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
import torch

from .._core.builder import Builder
from .._core.value import Int, Ints, Operand, Value

_USUAL_SIZES = range(1, 1025)


def size_fault(b: Builder, x: Value, size: Ints | None) -> str | None:
    """Of a resize to this size, and not by a factor."""
    if size is None or x.rank is None or b.export.settings.runtime:
        return None
    counts = b.items(size) if isinstance(size, list) or (isinstance(size, Value) and size.rank) else [size]
    if counts is None:
        return None
    counts = counts * (x.rank - 2) if len(counts) == 1 else counts
    if any(_may_be_misplaced(b, x, axis, count) for axis, count in enumerate(counts, 2)):
        return "the runtime rounds otherwise, and picks another pixel at some sizes"
    return None


def _may_be_misplaced(b: Builder, x: Value, axis: int, given: Int) -> bool:
    size = x.static_size(axis)
    count = given if isinstance(given, int) else None
    if None in (size, count) and (shapes := b.lasting_shapes(x)):
        before, after = shapes
        size = size or before[axis]
        count = count or after[axis]
    if size is None and count is None:
        return not _stays_a_pyramid(b, x, axis)
    return _differ_anywhere(size, count)


def _stays_a_pyramid(b: Builder, x: Value, axis: int) -> bool:
    """Its levels have half the size, rounded either way. Resize is right for those, and several times as fast."""
    samples = b.sampled_sizes(x, axis)
    return bool(samples) and all(count == size or abs(count - 2 * size) <= 1 for size, count in samples)


@functools.cache
def _differ_anywhere(size: int | None, count: int | None) -> bool:
    """One that is dynamic is tried at all the usual values."""
    sizes = _USUAL_SIZES if size is None else [size]
    counts = _USUAL_SIZES if count is None else [count]
    return any(_differ(np.float32(one), np.float32(other)) for one in sizes for other in counts if one and other)


def _differ(size: np.float32, count: np.float32) -> bool:
    places = np.arange(count, dtype=np.float32)
    pytorchs = np.floor(places * (size / count))
    runtimes = np.floor(places / (count / size))
    return bool((pytorchs != runtimes).any())


def by_gathering(
    b: Builder, x: Value, counts: Sequence[Int], scales: Sequence[Operand | None], is_exact: bool
) -> Value:
    """A scale is None where the size was given. The exact mode goes by the centres of the pixels."""
    sizes = [b.size(x, axis) for axis in range(2, 2 + len(counts))]
    last = len(counts) + 1
    for axis, (size, count, scale) in reversed(list(enumerate(zip(sizes, counts, scales), 2))):
        step: Operand
        if scale is None:
            step = b.cast(size, torch.float32) / b.cast(count, torch.float32)
        else:
            step = b.cast_operand(1 / scale, torch.float32)
        places = b.cast(b.arange(count), torch.float32)
        if is_exact:
            places = places + 0.5
        sources = b.minimum(b.cast(places * step, torch.int64), size - 1)
        if axis == last:
            x = _gathered_as_rows(b, x, sources, last)
        else:
            x = b.gather(x, sources, axis)
    return x


def _gathered_as_rows(b: Builder, x: Value, sources: Value, last: int) -> Value:
    """ONNX Runtime copies rows several times as fast as single elements."""
    swap = [*range(last - 1), last, last - 1]
    rows = b.gather(b.transpose(x, swap), sources, last - 1)
    return b.transpose(rows, swap)
