"""Operators that sample an image on a grid, or sum patches back into one."""

from __future__ import annotations

from typing import Any

import torch

from .._core.builder import Builder, work_dtype
from .._core.registry import DYNAMO, lowers, lowers_sized
from .._core.value import Int, Ints, Value
from .axes import constant_axis, constant_flag
from .promotion import known_dtype
from .windows import per_axis, positions, with_trailing_axes

_COL2IM_FROM, _GRID_SAMPLE_FROM, _AFFINE_GRID_FROM = 18, 16, 20


def _constants(b: Builder, *windows: Ints) -> list[list[int]]:
    found: Any = [per_axis(b, each, 2) for each in windows]
    if any(isinstance(size, Value) for each in found for size in each):
        raise b.refuse("its window is computed at run time", "Pass constants for the kernel, stride and padding")
    return found


def _fold_fault(b: Builder, self: Value) -> str | None:
    if not b.has("Col2Im") or self.rank == 2:
        return "Col2Im is missing, or needs a batch"
    if self.dtype in (torch.float32, torch.float16):
        return None
    return "ONNX Runtime has Col2Im for float32 only"


@lowers("col2im", fault=_fold_fault)
def fold(
    b: Builder, self: Value, output_size: Ints, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints
) -> Value:
    kernel, gaps, pads, steps = _constants(b, kernel_size, dilation, padding, stride)
    sizes = per_axis(b, output_size, 2)
    area = kernel[0] * kernel[1]
    spans = [(width - 1) * gap + 1 for width, gap in zip(kernel, gaps)]
    counts = [(size + 2 * pad - span) // step + 1 for size, pad, span, step in zip(sizes, pads, spans, steps)]
    y = b.reshape(b.cast(self, work_dtype(self.dtype)), [-1, area, *counts])
    if b.opset >= _COL2IM_FROM and b.has("Col2Im") and y.dtype == torch.float32:
        rows = b.reshape(y, [0, 0, -1])
        attributes = {"dilations": gaps, "pads": pads * 2, "strides": steps}
        y = b.op("Col2Im", rows, b.vector(sizes), b.const(kernel), **attributes)
    else:
        y = b.reshape(y, [-1, *kernel, *counts])
        y = _overlap_add(
            b, b.transpose(y, [0, 1, 3, 2, 4]), 5, *(each[1] for each in (kernel, gaps, steps, pads, sizes))
        )
        y = _overlap_add(b, b.transpose(y, [0, 3, 1, 2]), 4, *(each[0] for each in (kernel, gaps, steps, pads, sizes)))
        y = b.transpose(y, [0, 2, 1])
    return b.cast_like(b.reshape_exactly(y, b.shape(self, 0, -2), [b.size(self, -2) // area, *sizes]), self)


def _overlap_add(b: Builder, x: Value, rank: int, width: Any, gap: Any, step: Any, pad: Any, size: Int) -> Value:
    """[..., width, windows] to [..., size]: each place gathers from the windows that cover it."""
    count = b.gather(b.op("Shape", x), rank - 1)
    total = None
    for offset in range(width):
        shifted = b.arange(size) + (pad - offset * gap)
        window = b.maximum(shifted, 0) // step
        is_covered = b.op("Equal", window * step, shifted) & (window < count)
        part = b.where(is_covered, b.gather(b.gather(x, offset, rank - 2), b.minimum(window, count - 1), rank - 2), 0)
        total = part if total is None else total + part
    assert total is not None
    return total


def _grid_fault(b: Builder, theta: Value) -> str | None:
    if b.exporter == DYNAMO or b.opset < _AFFINE_GRID_FROM:
        return None
    if b.has("AffineGrid") and theta.dtype != torch.float64:
        return None
    return "the runtime has no such AffineGrid"


@lowers("affine_grid_generator", fault=_grid_fault)
@lowers_sized("affine_grid_generator")
def affine_grid(b: Builder, theta: Value, size: Ints, align_corners: Any) -> Value:
    listed = b.items(size)
    axes = len(listed) - 2 if listed else theta.static_size(1)
    if not axes:
        raise b.refuse("its number of axes is not known at export", "Pass the size as a list of its elements")
    sizes = (listed or per_axis(b, size, axes + 2))[2:]
    work = work_dtype(theta.dtype)
    is_aligned = constant_flag(b, align_corners, "align_corners")
    columns = b.unsqueeze(b.cast(theta, work), list(range(1, axes + 1)))
    grid = b.gather(columns, axes, -1)
    for column, count in enumerate(reversed(sizes)):
        centred = b.cast(b.arange(count) * 2 - (count - 1), work)
        span = b.maximum(count - 1, 1) if is_aligned else count
        steps = centred / b.cast(span, work)
        grid = grid + b.gather(columns, column, -1) * with_trailing_axes(b, steps, column + 1)
    return b.cast_like(grid, theta)


def _deformable_fault(b: Builder) -> str | None:
    if b.has("DeformConv") and b.opset >= 19:
        return None
    return "the opset or the target runtime has no DeformConv"


@lowers("torchvision::deform_conv2d", fault=_deformable_fault)
def deformable_convolution(
    b: Builder,
    input: Value,
    weight: Value,
    offset: Value,
    mask: Value,
    bias: Value,
    stride_h: Int,
    stride_w: Int,
    pad_h: Int,
    pad_w: Int,
    dilation_h: Int,
    dilation_w: Int,
    groups: Int,
    use_mask: Any,
) -> Value:
    """Sample the input at each tap of the kernel, and mix the samples with a convolution of size 1."""
    if b.opset < _GRID_SAMPLE_FROM:
        raise b.refuse("it needs GridSample", f"Use opset_version={_GRID_SAMPLE_FROM} or higher")
    work = work_dtype(known_dtype(b, input))
    batch = b.size(input, 0)
    (taps_h, taps_w), (height, width), (rows, columns) = ([b.size(x, 2), b.size(x, 3)] for x in (weight, input, offset))
    taps = taps_h * taps_w
    offsets = b.reshape(b.cast(offset, work), [-1, taps_h, taps_w, 2, rows, columns])
    y = b.unsqueeze(b.transpose(positions(b, rows, stride_h, taps_h, dilation_h) - pad_h, [1, 0]), [1, 3])
    x = b.unsqueeze(b.transpose(positions(b, columns, stride_w, taps_w, dilation_w) - pad_w, [1, 0]), [1])
    coordinates = [
        b.reshape(
            ((b.gather(offsets, part, 3) + b.cast(base, work)) * 2.0 + 1.0) / b.cast(size, work) - 1.0,
            [0, -1, columns, 1],
        )
        for part, base, size in ((1, x, width), (0, y, height))
    ]
    planes = b.reshape(b.cast(input, work), [batch * (b.size(offset, 1) // (2 * taps)), -1, height, width])
    samples = b.op("GridSample", planes, b.concat(coordinates, 3), align_corners=0, padding_mode="zeros")
    if constant_flag(b, use_mask, "use_mask"):
        samples = samples * b.reshape(b.cast(mask, work), [-1, 1, taps * rows, columns])
    kernel = b.reshape(b.cast(weight, work), [0, -1, 1, 1])
    samples = b.reshape(samples, [batch, b.size(input, 1) * taps, rows, columns])
    mixed = b.op("Conv", samples, kernel, b.cast(bias, work), group=constant_axis(b, groups), kernel_shape=[1, 1])
    return b.cast_like(mixed, input)
