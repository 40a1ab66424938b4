"""Adaptive pooling, and pooling whose window is known only at run time.

Both pool one axis at a time by gathering its windows, so the cost is that of the windows' elements:
for adaptive pooling, the input's size plus twice the output's.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from .._core.builder import Builder, work_dtype
from .._core.registry import DYNAMO, TORCHSCRIPT, lowers, lowers_sized
from .._core.value import Int, Ints, Value
from .windows import per_axis, positions, with_trailing_axes


@dataclass
class _Windows:
    """All the windows along one axis. The first two are [count, width], `divisor` is [count]."""

    indices: Value
    inside: Value
    divisor: Value


def _axes(b: Builder) -> int:
    return next(int(letter) for letter in b.name if letter in "123")


def _average(b: Builder, x: Value, windows: list[_Windows], divisor: Int | None = None) -> Value:
    """Integers are summed exactly and divided once, toward zero."""
    if _is_float(x):
        work = work_dtype(x.dtype)
    else:
        work = torch.int64
    y = b.cast(x, work)
    given_divisor = 1 if divisor is None else divisor
    count = b.cast(given_divisor, work)
    for axis, own in enumerate(windows, -len(windows)):
        after = -axis - 1
        taken = b.where(with_trailing_axes(b, own.inside, after), b.gather(y, own.indices, axis), 0)
        if work == torch.int64:
            y = b.op("CumSum", taken, b.const(axis))
        else:
            y = b.reduce("Sum", taken, [axis])
        y = b.gather(y, -1, axis) if work == torch.int64 else y  # ONNX Runtime's ReduceSum goes through floats
        if divisor is None:
            count = count * with_trailing_axes(b, b.cast(own.divisor, work), after)
    return b.cast_like(y / count, x)


def _largest(b: Builder, x: Value, windows: list[_Windows]) -> tuple[Value, Value | None]:
    """The maxima, and their flat positions if those are used. NaN counts as the largest, as in PyTorch."""
    is_float = _is_float(x)
    work = work_dtype(x.dtype) if is_float else torch.int64
    y = b.cast(x, work)
    if is_float:
        lowest = -torch.inf
    else:
        lowest = torch.iinfo(torch.int64).min
    places = None
    if len(b.results) > 1 and b.is_used(1):
        image = b.shape(x, -len(windows))
        places = b.expand(b.reshape(b.arange(b.product(image)), image), b.shape(x))
    # Last axis first, so that a tie goes to the first element in memory, as in PyTorch.
    for after, own in enumerate(reversed(windows)):
        axis = -after - 1
        inside = with_trailing_axes(b, own.inside, after)
        taken = b.where(inside, b.gather(y, own.indices, axis), lowest)
        if is_float:
            y = b.reduce("Max", taken, [axis], keep=True)
        else:
            y = _largest_integer(b, taken, axis)
        is_best = inside & b.op("Equal", taken, y)
        if is_float:
            is_nan = b.op("IsNaN", b.cast(taken, torch.float32))
            has_nan = b.reduce("Max", b.cast(is_nan, torch.float32), [axis], keep=True) > 0.0
            y = b.where(has_nan, torch.nan, y)
            is_best = is_nan | (is_best & ~has_nan)
        if places:
            best = b.op("ArgMax", b.cast(is_best, torch.float32), axis=axis, keepdims=1)
            places = b.squeeze(b.op("GatherElements", b.gather(places, own.indices, axis), best, axis=axis), [axis])
        y = b.squeeze(y, [axis])
    return b.cast_like(y, x), places


def _largest_integer(b: Builder, x: Value, axis: int) -> Value:
    """ONNX Runtime's ReduceMax is wrong for large int64 values, and older versions have none."""
    return b.op("GatherElements", x, b.top_indices(x, 1, axis), axis=axis)


def _adaptive_windows(b: Builder, x: Value, counts: list[Int]) -> list[_Windows]:
    """The windows along each of the last axes, for this many results."""
    windows = []
    for axis, count in enumerate(counts, -len(counts)):
        size = b.size(x, axis)
        starts = b.arange(count) * size // count
        lengths = (b.arange(count) * size + (size + count - 1)) // count - starts
        offsets = b.arange((size + count - 2) // count + 1)  # no window is longer
        indices = b.minimum(b.unsqueeze(starts, [1]) + offsets, size - 1)
        windows.append(_Windows(indices, offsets < b.unsqueeze(lengths, [1]), lengths))
    return windows


def _even_kernel(x: Value, counts: list[Int]) -> list[int] | None:
    """The kernel of the ordinary pooling that does the same, if there is one that ONNX Runtime runs."""
    if x.shape is None or x.rank != len(counts) + 2 or x.dtype not in (torch.float16, torch.float32):
        return None
    pairs = zip(x.shape[2:], counts)
    kernel = [size // count for size, count in pairs if size and isinstance(count, int) and size % count == 0]
    return kernel if len(kernel) == len(counts) else None


def _is_float(x: Value) -> bool:
    return x.dtype is None or x.dtype.is_floating_point


def _dtype_fault(x: Value) -> str | None:
    if x.dtype in (torch.float16, torch.float32):
        return None
    return "ONNX Runtime pools only float16 and float32"


def _unbatched_fault(b: Builder, self: Value) -> str | None:
    may_be_unbatched = b.exporter == TORCHSCRIPT and self.rank in (None, _axes(b) + 1)
    return "stock takes the input for a batch" if may_be_unbatched else None


def _adaptive_fault(b: Builder, self: Value, output_size: Ints) -> str | None:
    axes = _axes(b)
    fault = _dtype_fault(self) or _unbatched_fault(b, self)
    if fault:
        return fault
    if b.exporter == TORCHSCRIPT:
        if len(b.results) > 1 and b.is_used(1):
            return "stock drops or misplaces the indices"
        return None
    if (
        self.shape is None
        or None in self.shape[-axes:]
        or not all(isinstance(n, int) for n in per_axis(b, output_size, axes))
    ):
        return "stock fixes the windows at the example's size"
    if len(b.results) > 1 and not _even_kernel(self, per_axis(b, output_size, axes)):
        return "stock needs sizes that divide"
    return None


@lowers("adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", fault=_adaptive_fault, only=TORCHSCRIPT)
@lowers("_adaptive_avg_pool2d", "_adaptive_avg_pool3d", fault=_adaptive_fault, only=DYNAMO)
@lowers_sized("adaptive_avg_pool1d")
def adaptive_avg_pool(b: Builder, self: Value, output_size: Ints) -> Value:
    return average_to(b, self, per_axis(b, output_size, _axes(b)))


def average_to(b: Builder, x: Value, counts: list[Int]) -> Value:
    kernel = _even_kernel(x, counts)
    if kernel:
        return b.op("AveragePool", x, kernel_shape=kernel, strides=kernel)
    if all(count == 1 for count in counts) and _is_float(x):
        return b.cast_like(b.reduce("Mean", b.cast(x, work_dtype(x.dtype)), range(-len(counts), 0), True), x)
    return _average(b, x, _adaptive_windows(b, x, counts))


@lowers("adaptive_max_pool1d", fault=_adaptive_fault, only=TORCHSCRIPT)
@lowers("adaptive_max_pool2d", "adaptive_max_pool3d", fault=_adaptive_fault)
@lowers_sized("adaptive_max_pool1d", "adaptive_max_pool2d", "adaptive_max_pool3d")
def adaptive_max_pool(b: Builder, self: Value, output_size: Ints) -> tuple[Value, Value | None]:
    counts = per_axis(b, output_size, _axes(b))
    if not b.is_used(1) and _is_float(self):
        kernel = _even_kernel(self, counts)
        if kernel:
            return _keeping_nan(b, self, lambda x: b.op("MaxPool", x, kernel_shape=kernel, strides=kernel)), None
        if all(count == 1 for count in counts):
            return _keeping_nan(b, self, lambda x: b.reduce("Max", x, range(-len(counts), 0), True)), None
    return _largest(b, self, _adaptive_windows(b, self, counts))


def _keeping_nan(b: Builder, x: Value, pool: Callable[[Value], Value]) -> Value:
    """MaxPool and ReduceMax pass over NaN, so a second pass finds it."""
    has_nan = pool(b.cast(b.op("IsNaN", b.cast(x, torch.float32)), torch.float32)) > 0.0
    return b.cast_like(b.where(has_nan, torch.nan, pool(b.cast(x, work_dtype(x.dtype)))), x)


def _sliding_windows(
    b: Builder, x: Value, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: Any, count_padding: Any
) -> list[_Windows]:
    """The windows along each pooled axis, for a kernel of a given size."""
    if isinstance(ceil_mode, Value) or isinstance(count_padding, Value):
        raise b.refuse("a flag of it is computed at run time", "Pass True or False")
    axes = _axes(b)
    if stride == []:
        stride = kernel
    arguments = (per_axis(b, each, axes) for each in (kernel, stride, padding, dilation))
    windows = []
    for axis, (width, step, pad, gap) in enumerate(zip(*arguments), -axes):
        size = b.size(x, axis)
        room = size + pad * 2 - (width - 1) * gap - 1
        count = room // step + 1
        if ceil_mode:  # but no window may start in the padding on the right
            count = b.minimum((room + step - 1) // step + 1, (size + pad - 1) // step + 1)
        places = positions(b, count, step, width, gap) - pad
        inside = (places > -1) & (places < size)
        is_counted = places < size + pad if count_padding else inside
        divisor = b.reduce("Sum", b.cast(is_counted, torch.int64), [1])
        windows.append(_Windows(b.clamp(places, 0, size - 1), inside, divisor))
    return windows


def _avg_pool_fault(b: Builder, self: Value, divisor_override: Int | None = None) -> str | None:
    if self.dtype in (torch.float64, torch.bfloat16, torch.int64):
        return _dtype_fault(self)
    if divisor_override is not None:
        return "stock ignores divisor_override"
    return _unbatched_fault(b, self)


@lowers("avg_pool1d", "avg_pool2d", "avg_pool3d", fault=_avg_pool_fault)
@lowers_sized("avg_pool1d", "avg_pool2d", "avg_pool3d")
def avg_pool(
    b: Builder,
    self: Value,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints,
    ceil_mode: Any,
    count_include_pad: Any,
    divisor_override: Int | None = None,
) -> Value:
    windows = _sliding_windows(b, self, kernel_size, stride, padding, [1], ceil_mode, count_include_pad)
    return _average(b, self, windows, divisor_override)


def _max_pool_fault(b: Builder, self: Value) -> str | None:
    if self.dtype in (torch.int16, torch.int32, torch.int64):
        return "ONNX's MaxPool takes no wide integers"
    return _unbatched_fault(b, self)


@lowers(*(f"max_pool{axes}d{suffix}" for suffix in ("", "_with_indices") for axes in (1, 2, 3)), fault=_max_pool_fault)
@lowers_sized("max_pool1d_with_indices", "max_pool2d_with_indices", "max_pool3d_with_indices")
def max_pool(
    b: Builder, self: Value, kernel_size: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: Any
) -> tuple[Value, Value | None]:
    return _largest(b, self, _sliding_windows(b, self, kernel_size, stride, padding, dilation, ceil_mode, False))
