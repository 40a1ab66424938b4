"""Sliding windows along one axis, as index tensors that follow run-time sizes."""

from __future__ import annotations

from .._core.builder import Builder
from .._core.value import Int, Ints, Value


def per_axis(b: Builder, values: Ints | Int, axes: int) -> list[Int]:
    """One element for each axis, from an `int[N]` argument that may hold a single one for all."""
    if not isinstance(values, list) and not (isinstance(values, Value) and values.rank != 0):
        return [b.settle(values)] * axes
    items = b.items(values)
    if items is None:
        whole = b.reshape(b.expand(b.vector(values), [axes]), [axes])  # ONNX infers no shape for a loop's result
        return [b.gather(whole, axis) for axis in range(axes)]
    if len(items) == 1:
        return items * axes
    return items


def positions(b: Builder, count: Int, stride: Int, width: Int, dilation: Int = 1) -> Value:
    """[count, width]: where each element of each window lies."""
    return b.unsqueeze(b.arange(count) * stride, [1]) + b.arange(width) * dilation


def with_trailing_axes(b: Builder, x: Value, count: int) -> Value:
    return b.unsqueeze(x, range(-count, 0))
