"""Antialiased resizing, scale factors that float32 cannot hold, and the scripted `interpolate` that stock misreads."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
import torch

from .._core.builder import Builder, work_dtype
from .._core.registry import DYNAMO, TORCHSCRIPT, lowers
from .._core.value import Int, Ints, Operand, Value
from . import nearest, short_axes
from .pooling import average_to
from .windows import per_axis

_CUBIC = -0.5  # the coefficient of PyTorch's antialiasing cubic
_UPSAMPLERS = ("nearest1d", "nearest2d", "nearest3d", "linear1d", "bilinear2d", "bicubic2d", "trilinear3d")
_USUAL_SIZES = 2**14


def _listed(x: Value, factors: Any) -> list[Operand]:
    """One for each axis, or none if they are not known."""
    if factors is None or x.rank is None:
        return []
    return factors if isinstance(factors, list) else [factors] * (x.rank - 2)


def _rounding_fault(x: Value, factors: Any, mode: str) -> str | None:
    constant = [(axis, each) for axis, each in enumerate(_listed(x, factors), 2) if isinstance(each, float)]
    if any(_is_misrounded(x.static_size(axis), factor, mode == "nearest") for axis, factor in constant):
        return "the runtime scales in float32, which gives another length or picks another pixel"
    return None


@functools.cache
def _is_misrounded(size: int | None, factor: float, is_nearest: bool) -> bool:
    """90 * 0.7 is just below 63 in float64, and not in float32. A dynamic size is tried at all the usual values."""
    sizes = np.arange(1, _USUAL_SIZES) if size is None else np.array([size])
    lengths = np.floor(sizes * factor)
    if (np.floor(sizes.astype(np.float32) * np.float32(factor)) != lengths).any():
        return True
    places = np.arange(lengths.max(), dtype=np.float32)
    return is_nearest and bool(
        (np.floor(places / np.float32(factor)) != np.floor(places * np.float32(1 / factor))).any()
    )


def _interpolate_fault(
    b: Builder,
    input: Value,
    size: Ints | None,
    scale_factor: Any,
    mode: str,
    align_corners: Any,
    recompute_scale_factor: Any,
    antialias: Any = False,
) -> str | None:
    if isinstance(scale_factor, list):
        factors = scale_factor
    else:
        factors = [scale_factor or 1]
    if recompute_scale_factor and any(isinstance(each, Value) or each % 1 for each in factors):
        return "stock ignores recompute_scale_factor"
    if mode in ("area", "nearest-exact") or antialias is not False:
        return "stock ignores antialias, and writes a mode that ONNX lacks"
    if isinstance(size, Value) and size.rank != 0:
        return "stock takes a computed size list for one number"
    return _resize_fault(b, input, size, scale_factor, mode, align_corners)


def _resize_fault(b: Builder, x: Value, size: Ints | None, factors: Any, mode: str, align_corners: Any) -> str | None:
    if mode == "nearest" and size is not None:
        return nearest.size_fault(b, x, size)
    return _rounding_fault(x, factors, mode) or _short_axis_fault(b, x, factors, mode, align_corners)


def _short_axis_fault(b: Builder, x: Value, factors: Any, mode: str, align_corners: Any) -> str | None:
    if align_corners is True:
        return None
    return short_axes.fault(b, x, _listed(x, factors), mode)


@lowers(
    *(f"__interpolate{overload}" for overload in ("", ".size_list", ".scale_list", ".size_list_scale_list")),
    fault=_interpolate_fault,
    only=TORCHSCRIPT,
)
def interpolate(
    b: Builder,
    input: Value,
    size: Ints | None,
    scale_factor: Any,
    mode: str,
    align_corners: Any,
    recompute_scale_factor: Any,
    antialias: Any = False,
) -> Value:
    if any(isinstance(flag, Value) for flag in (mode, align_corners, recompute_scale_factor, antialias)):
        raise b.refuse("its mode or a flag is computed at run time", "Pass constants")
    listed = None
    if isinstance(size, (list, Value)) and input.rank is None:
        listed = b.items(size)
    spatial_axes = len(listed) if listed else b.rank(input) - 2
    counts, scales = _target(b, input, size, scale_factor, spatial_axes)
    if recompute_scale_factor:
        scales = [None] * len(counts)
    if mode == "area":
        return average_to(b, input, counts)
    if antialias:
        return _antialiased(b, input, counts, scales, align_corners, mode == "bicubic")
    factors = None if scales[0] is None else scale_factor
    if mode == "nearest" and _resize_fault(b, input, size, factors, mode, align_corners):
        if _short_axis_fault(b, input, factors, mode, align_corners):
            scales = short_axes.nearest_factors(b, input, scales, counts)
        return nearest.by_gathering(b, input, counts, scales, is_exact=False)
    if mode == "nearest-exact":
        return nearest.by_gathering(b, input, counts, scales, is_exact=True)

    if mode == "nearest":
        options: dict[str, Any] = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    else:
        onnx_mode = "cubic" if mode == "bicubic" else "linear"
        options = {"mode": onnx_mode}
        options["coordinate_transformation_mode"] = "align_corners" if align_corners else "half_pixel"
    blends_bytes = input.dtype == torch.uint8 and "mode" in options
    if input.dtype == torch.bfloat16 or blends_bytes:
        x = b.cast(input, torch.float32)
    else:
        x = input
    if scales[0] is not None and not align_corners:
        y = _by_factors(b, x, scales, counts, mode, options)
    else:
        y = b.resize(x, sizes=b.vector(b.shape(input, 0, 2), counts), **options)
    if blends_bytes:
        y = _as_bytes(b, y)
    return b.cast_like(y, input)


def _by_factors(
    b: Builder, x: Value, scales: list[Operand], counts: list[Int], mode: str, options: dict[str, Any]
) -> Value:
    """Resize, which may be made to give too many pixels. Those are then cut off."""
    is_misrounded = _rounding_fault(x, scales, mode)
    may_be_short = short_axes.fault(b, x, scales, mode)
    is_lengthened = may_be_short and mode == "bicubic"
    used = list(map(_rounded_up, scales)) if is_misrounded else scales
    if is_lengthened:
        x = short_axes.lengthened(b, x, scales)
    elif may_be_short:
        used = short_axes.linear_factors(b, x, scales, used)
    factors = [b.reshape(b.cast(each, torch.float32), [1]) for each in (1.0, 1.0, *used)]
    y = b.resize(x, scales=b.concat(factors, 0), **options)
    if is_misrounded or is_lengthened:
        for axis, count in enumerate(counts, 2):
            y = b.slice(y, axis, 0, count)
    return y


def _rounded_up(scale: Operand) -> Operand:
    """To a float32, if it is a constant."""
    if isinstance(scale, Value) or float(np.float32(scale)) >= scale:
        return scale
    return float(np.nextafter(np.float32(scale), np.float32(np.inf)))


def _mode_of(b: Builder) -> str:
    """As `interpolate` names that of the operator."""
    return b.name.rpartition("upsample_")[2].partition(".")[0][:-2]


def _scale_fault(
    b: Builder, input: Value, output_size: Ints | None, scale_factors: Any, align_corners: Any = False
) -> str | None:
    return _resize_fault(b, input, output_size, scale_factors, _mode_of(b), align_corners)


@lowers(*(f"upsample_{name}.vec" for name in _UPSAMPLERS), fault=_scale_fault)
def upsample(
    b: Builder, input: Value, output_size: Ints | None, scale_factors: Any, align_corners: Any = False
) -> Value:
    return interpolate(b, input, output_size, scale_factors, _mode_of(b), align_corners, None)


def _antialias_fault(
    b: Builder, self: Value, align_corners: Any, scales_h: Operand | None, scales_w: Operand | None
) -> str | None:
    if b.exporter != DYNAMO:
        return None
    if b.export.settings.runtime:
        return "the target runtime's Resize has no antialiasing"
    if align_corners or self.dtype not in (torch.float16, torch.float32):
        return "stock's Resize does not match this filter or dtype"
    for axis, scale in enumerate((scales_h, scales_w), 2):
        size = self.static_size(axis)
        if scale is not None and (isinstance(scale, Value) or size is None or size * scale % 1):
            return "stock ignores the scale factor, and takes the ratio of the sizes"
    return None


@lowers("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa", fault=_antialias_fault)
def resize_antialiased(
    b: Builder, self: Value, output_size: Ints, align_corners: Any, scales_h: Operand | None, scales_w: Operand | None
) -> Value:
    return _antialiased(b, self, per_axis(b, output_size, 2), [scales_h, scales_w], align_corners, "cubic" in b.name)


@lowers("_upsample_bilinear2d_aa.vec", "_upsample_bicubic2d_aa.vec", only=TORCHSCRIPT)
def scale_antialiased(
    b: Builder, input: Value, output_size: Ints | None, align_corners: Any, scale_factors: Any
) -> Value:
    return _antialiased(b, input, *_target(b, input, output_size, scale_factors, 2), align_corners, "cubic" in b.name)


def _target(b: Builder, x: Value, size: Ints | None, factors: Any, axes: int) -> tuple[list[Int], list[Any]]:
    """The output's sizes, and the scale factors if it was those that were given."""
    if size is not None:
        return per_axis(b, size, axes), [None] * axes
    scales = per_axis(b, factors, axes)
    return [_scaled(b, b.size(x, axis), scale) for axis, scale in enumerate(scales, 2)], scales


def _antialiased(b: Builder, x: Value, counts: list[Int], scales: list[Any], align_corners: Any, cubic: bool) -> Value:
    """Resize with a filter: ONNX's own where that matches PyTorch's, and otherwise one matrix for each axis."""
    if isinstance(align_corners, Value):
        raise b.refuse("`align_corners` is computed at run time", "Pass True or False")
    work = work_dtype(x.dtype)
    is_bytes = x.dtype == torch.uint8
    y = b.cast(x, work)
    has_filter = b.opset >= 18 and not b.export.settings.runtime
    if has_filter and work == torch.float32 and not is_bytes and not align_corners and scales == [None, None]:
        mode = "cubic" if cubic else "linear"
        sizes = b.vector(b.shape(x, 0, 2), counts)
        y = b.resize(y, sizes=sizes, mode=mode, antialias=1, exclude_outside=1, cubic_coeff_a=_CUBIC)
    else:
        axes = zip((b.size(x, 2), b.size(x, 3)), counts, scales)
        weights = (_weights(b, *each, align_corners, cubic) for each in axes)
        rows, columns = (b.cast(_in_fixed_point(b, each) if is_bytes else each, work) for each in weights)
        # PyTorch resizes bytes along the width first, and rounds them after each axis.
        y = b.op("MatMul", y, b.transpose(columns, [1, 0]))
        if is_bytes:
            y = _as_bytes(b, y)
        y = b.op("MatMul", rows, y)
        if is_bytes:
            y = _as_bytes(b, y)
    return b.cast_like(y, x)


def _in_fixed_point(b: Builder, weights: Value) -> Value:
    """For bytes PyTorch rounds the weights to int16, with as many binary places as the largest leaves room for."""
    room = b.log((2**15 - 0.5) / b.reduce("Max", weights, None, keep=True)) / math.log(2)
    unit = b.floor(b.exp((-b.floor(-room) - 1.0) * math.log(2)) + 0.5)
    return b.floor(weights * unit + 0.5) / unit


def _as_bytes(b: Builder, x: Value) -> Value:
    return b.clamp(b.floor(x + 0.5), 0.0, 255.0)


def _scaled(b: Builder, size: Int, scale: Operand) -> Int:
    product = b.cast_operand(size, torch.float64) * b.cast_operand(scale, torch.float64)
    if isinstance(product, Value):
        return b.cast(product, torch.int64)
    return int(product)


def _weights(b: Builder, size: Int, count: Int, scale: Operand | None, align_corners: bool, cubic: bool) -> Value:
    """[count, size]: the filter, stretched when shrinking, around the centre of each output."""
    length = b.cast(size, b.widest_float)
    outputs = b.cast(count, b.widest_float)
    if align_corners:
        step = b.where(outputs > 1.0, (length - 1.0) / (outputs - 1.0), 0.0)
    elif scale is None:
        step = length / outputs
    else:
        step = 1.0 / b.cast(scale, b.widest_float)
        step = b.where(b.op("Equal", outputs, length), 1.0, step)  # PyTorch skips an axis that keeps its size
    centres = b.unsqueeze((b.cast(b.arange(count), b.widest_float) + 0.5) * step, [1])
    distance = b.op("Abs", b.cast(b.arange(size), b.widest_float) + 0.5 - centres) / b.maximum(step, 1.0)
    if cubic:
        near = (distance * (_CUBIC + 2) - (_CUBIC + 3)) * distance * distance + 1.0
        far = (((distance - 5.0) * distance + 8.0) * distance - 4.0) * _CUBIC
        weights = b.where(distance < 1.0, near, b.where(distance < 2.0, far, 0.0))
    else:
        weights = b.maximum(1.0 - distance, 0.0)
    return weights / b.reduce("Sum", weights, [1], keep=True)
