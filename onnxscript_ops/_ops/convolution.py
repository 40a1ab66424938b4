"""Convolution whose kernel, padding or group count is computed in the model, or that is in float64."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import torch

from .._core.aten import as_list
from .._core.builder import LOWEST_OPSET, Builder, work_dtype
from .._core.registry import TORCHSCRIPT, lowers
from .._core.value import Int, Ints, Value
from .promotion import known_dtype
from .windows import per_axis, positions, with_trailing_axes


@dataclass
class _Geometry:
    """Each list has one element per spatial axis."""

    strides: list[Int]
    dilations: list[Int]
    before: list[Int]
    after: list[Int]
    output_padding: list[Int]
    groups: Int
    transposed: bool


def _fixed(*values: Any) -> bool:
    return not any(isinstance(item, Value) for value in values for item in as_list(value))


def _lacks_a_kernel(b: Builder, weight: Value) -> bool:
    return weight.dtype == torch.float64 and b.export.settings.runtime is None and b.opset >= LOWEST_OPSET


def _fault(
    b: Builder, weight: Value, bias: Value | None, groups: Int, stride: Ints, padding: Ints | str, dilation: Ints
) -> str | None:
    if bias and bias.rank is None:
        return "stock adds a bias of unknown rank along the wrong axis"
    if _lacks_a_kernel(b, weight):
        return "ONNX Runtime has no float64 convolution on a CPU"
    if not _fixed(groups, stride, padding, dilation):
        return "ONNX's Conv takes these arguments only as constants"
    if padding == "same" and any(gap != 1 for gap in as_list(dilation)):
        return "ONNX Runtime cannot work out the padding of a dilated kernel"
    return None


@lowers("conv1d", "conv2d", "conv3d", "convolution", fault=_fault)
@lowers(
    "_convolution",
    "_convolution_mode",
    "conv1d.padding",
    "conv2d.padding",
    "conv3d.padding",
    "conv_transpose1d",
    "conv_transpose2d.input",
    "conv_transpose3d.input",
    fault=_fault,
    only=TORCHSCRIPT,
)
def convolution(
    b: Builder,
    input: Value,
    weight: Value,
    bias: Value | None,
    stride: Ints,
    padding: Ints | str,
    dilation: Ints,
    groups: Int,
    transposed: bool = False,
    output_padding: Ints | int = 0,
) -> Value:
    named = [int(letter) for letter in b.name if letter in "123"]
    if named:
        axes = named[0]
    else:
        ranked = weight if weight.rank else input
        axes = b.rank(ranked) - 2
    dilations = per_axis(b, dilation, axes)
    if isinstance(padding, str):
        totals = [(b.size(weight, axis) - 1) * gap if padding == "same" else 0 for axis, gap in enumerate(dilations, 2)]
        before = [total // 2 for total in totals]
        after = [(total + 1) // 2 for total in totals]
    else:
        before = after = per_axis(b, padding, axes)
    geometry = _Geometry(
        per_axis(b, stride, axes),
        dilations,
        before,
        after,
        per_axis(b, output_padding, axes),
        b.settle(groups),
        transposed or "transpose" in b.name,
    )

    unbatched = input.rank == axes + 1
    x = b.unsqueeze(input, [0]) if unbatched else input
    has_window = _fixed(geometry.strides, dilations, geometry.output_padding)
    has_padding = _fixed(before, after) or not geometry.transposed
    has_operator = has_window and has_padding and not _lacks_a_kernel(b, weight)
    can_loop = b.export.settings.runtime is None and x.dtype in (torch.float16, torch.float32)
    if has_operator and _fixed(geometry.groups):
        y = _by_operator(b, x, weight, bias, geometry)
    elif has_operator and can_loop:
        y = _group_by_group(b, x, weight, bias, geometry)
    else:
        y = _by_matmul(b, x, weight, geometry)
        if bias:
            y = y + with_trailing_axes(b, b.cast_like(bias, y), axes)
        y = b.cast_like(y, input)
    if not unbatched:
        return y
    return b.squeeze(y, [0])


def _by_operator(b: Builder, x: Value, weight: Value, bias: Value | None, geometry: _Geometry) -> Value:
    """Conv reads its kernel's shape from the weight when the attribute is left out."""
    attributes = {"strides": geometry.strides, "dilations": geometry.dilations, "group": geometry.groups}
    if _fixed(geometry.before, geometry.after):
        attributes["pads"] = geometry.before + geometry.after
    else:
        x = b.op("Pad", x, b.vector([0, 0, *geometry.before, 0, 0, *geometry.after]))
    if geometry.transposed:
        attributes["output_padding"] = geometry.output_padding
    op_type = "ConvTranspose" if geometry.transposed else "Conv"
    if bias:
        return b.op(op_type, x, weight, bias, **attributes)
    return b.op(op_type, x, weight, **attributes)


def _group_by_group(b: Builder, x: Value, weight: Value, bias: Value | None, geometry: _Geometry) -> Value:
    """A Loop of plain convolutions, for StyleGAN2's trick of making each sample a group. Finish makes it a Scan."""
    axes = len(geometry.strides)
    groups = geometry.groups
    plain = dataclasses.replace(geometry, groups=1)

    def share(whole: Value, axis: int, number: Value) -> Value:
        length = b.size(whole, axis) // groups
        return b.slice(whole, axis, number * length, (number + 1) * length)

    def step(number: Value) -> Value:
        own_bias = bias and share(bias, 0, number)
        return _by_operator(b, share(x, 1, number), share(weight, 0, number), own_bias, plain)

    pieces = b.stack(groups, step, known_dtype(b, x), axes + 2)  # [groups, batch, channels, ...]
    batch = b.size(x, 0)
    sizes = b.shape(pieces, 3)
    channels = b.size(pieces, 2) * groups
    if x.static_size(0) != 1:
        pieces = b.transpose(pieces, [1, 0, *range(2, axes + 3)])
    return b.reshape_exactly(pieces, [batch, channels], sizes)


def _by_matmul(b: Builder, x: Value, weight: Value, geometry: _Geometry) -> Value:
    """Gather every patch, then multiply each group's patches by its own kernels."""
    axes = len(geometry.strides)
    groups = geometry.groups
    work = work_dtype(x.dtype)
    batch = b.size(x, 0)
    channels = b.size(x, 1)
    kernel = [b.size(weight, axis) for axis in range(2, axes + 2)]
    # One zero at the end of each axis stands for all padding.
    patches = b.op("Pad", b.cast(x, work), b.const([0] * (axes + 4) + [1] * axes))
    counts: list[Int] = []
    for axis in reversed(range(axes)):
        sources, count = _sources(b, b.size(x, axis + 2), kernel[axis], geometry, axis)
        patches = b.gather(patches, b.transpose(sources, [1, 0]), axis + 2)
        counts.insert(0, count)
    patches = b.transpose(patches, [0, 1, *range(2, 2 * axes + 2, 2), *range(3, 2 * axes + 2, 2)])
    taps = b.product(kernel)
    depth = channels // groups * taps
    patches = b.reshape(patches, [-1, groups, depth, b.product(counts)])

    kernels = b.cast(weight, work)
    if geometry.transposed:
        kernels = b.transpose(b.reshape(kernels, [groups, channels // groups, -1, taps]), [0, 2, 1, 3])
    if geometry.transposed:
        outputs = b.size(weight, 1) * groups
    else:
        outputs = b.size(weight, 0)
    return b.reshape(b.op("MatMul", b.reshape(kernels, [groups, -1, depth]), patches), [batch, outputs, *counts])


def _sources(b: Builder, size: Int, width: Int, geometry: _Geometry, axis: int) -> tuple[Value, Int]:
    """[outputs, width]: the input position under each tap, or `size` where that is padding."""
    stride = geometry.strides[axis]
    gap = geometry.dilations[axis]
    before = geometry.before[axis]
    reach = (width - 1) * gap + 1
    padding = before + geometry.after[axis]
    if geometry.transposed:
        count = (size - 1) * stride + reach - padding + geometry.output_padding[axis]
        spread = positions(b, count, 1, width, -gap) + before
        places = b.where(spread % b.cast(stride, torch.int64) > 0, -1, spread // stride)
    else:
        count = (size + padding - reach) // stride + 1
        places = positions(b, count, stride, width, gap) - before
    return b.where((places > -1) & (places < size), places, size), count
