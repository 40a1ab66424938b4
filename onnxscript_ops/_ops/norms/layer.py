"""layer_norm and rms_norm."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import torch

from ..._core import aten
from ..._core.builder import Builder
from ..._core.registry import DYNAMO, lowers
from ..._core.value import Int, Ints, Operand, Value
from . import core

# One axis up to this long is a layer's width; anything more is an activation's size.
_WIDEST_LAYER = 2**14


def _layer_fault(
    b: Builder, input: Value, normalized_shape: Ints, weight: Value | None, bias: Value | None
) -> str | None:
    # LayerNormalization accumulates in float32 by itself, but returns its statistics that way too.
    has_operator = b.opset >= 17 and (b.exporter == DYNAMO or len(b.results) == 1)
    fine: tuple[torch.dtype, ...]
    if has_operator and not core.wants_statistics(b):
        fine = (torch.float32, *core.HALF_TYPES)
    else:
        fine = (torch.float32,)
    fault = core.dtype_fault(input, weight, bias, fine=fine)
    if fault:
        return fault
    if input.dtype == torch.bfloat16 and not weight:
        return "ONNX Runtime cannot make stock's bfloat16 scale"
    if input.static_numel == 0:
        return "stock's graph fails on an empty input"
    if has_operator and not weight and isinstance(normalized_shape, list):
        sizes = [size for size in normalized_shape if not isinstance(size, Value)]
        if len(sizes) == len(normalized_shape) and (len(sizes) > 1 or math.prod(sizes) > _WIDEST_LAYER):
            return "stock stores a constant the size of the activation"
    return None


def _trailing_axes(b: Builder, normalized_shape: Ints, *parameters: Value | None) -> list[int] | None:
    """The axes to normalize, counted from the end, or None if their number is not known at export."""
    known: Sequence[Int | None] | None
    if isinstance(normalized_shape, Value):
        known = b.known_ints(normalized_shape)
    else:
        known = normalized_shape
    for parameter in parameters:
        if parameter and parameter.rank:
            return list(range(-parameter.rank, 0))
    if known is None:
        return None
    return list(range(-len(known), 0))


def _as_rows(b: Builder, x: Value, normalized_shape: Ints, *parameters: Value | None) -> list[Value | None]:
    """For an unknown number of axes: the input with one row for each slice to normalize, and flat parameters."""
    flat = [b.reshape(each, [-1]) if each else None for each in parameters]
    return [b.reshape(x, [-1, b.product(normalized_shape)]), *flat]


@lowers("layer_norm", fault=_layer_fault)
def layer_norm(
    b: Builder, input: Value, normalized_shape: Ints, weight: Value | None, bias: Value | None, eps: Operand
) -> Value:
    if input.static_numel == 0:
        return input
    x, work = core.widen(b, input, weight)
    axes = _trailing_axes(b, normalized_shape, weight, bias)
    if axes is None:
        x, weight, bias = _as_rows(b, x, normalized_shape, weight, bias)  # type: ignore[assignment]

    if b.opset >= 17 and work == torch.float32 and not isinstance(eps, Value):
        start = -len(axes or [-1])
        if weight:
            scale = b.cast(weight, work)
        else:
            scale = b.full(b.shape(x, start), 1.0, work)
        shift = [b.cast(bias, work)] if bias else []
        y = b.op("LayerNormalization", x, scale, *shift, axis=start, epsilon=float(eps))
    else:
        y = core.affine(b, core.standardize(b, x, axes or [-1], eps), weight, bias)
    if not axes:
        y = b.reshape_exactly(y, b.shape(input))
    return core.restore(b, y, input, weight)


@lowers("native_layer_norm", fault=_layer_fault)
def native_layer_norm(
    b: Builder, input: Value, normalized_shape: Ints, weight: Value | None, bias: Value | None, eps: Operand
) -> tuple[Value | None, ...]:
    y = layer_norm(b, input, normalized_shape, weight, bias, eps)
    if not core.wants_statistics(b):
        return y, None, None
    x = core.widen(b, input, weight)[0]
    axes = _trailing_axes(b, normalized_shape, weight, bias)
    rows = x
    if not axes:
        rows = b.reshape(x, [-1, b.product(normalized_shape)])
    mean, _, variance = core.moments(b, rows, axes or [-1])
    statistics = [mean, 1.0 / core.deviation(b, variance, eps)]
    if axes is None:
        count = b.op("Shape", b.vector(normalized_shape))
        leading = b.op("Slice", b.op("Shape", x), b.const([0]), -count)
        statistics = [b.reshape_exactly(each, leading, b.full(count, 1, torch.int64)) for each in statistics]
    return y, *(core.statistic(b, i, each, input, weight or bias) for i, each in enumerate(statistics, 1))


def _rms_fault(b: Builder, input: Value, weight: Value | None, eps: Operand | None) -> str | None:
    if b.opset < 23:  # torch.export's own decomposition is right
        if eps is None:
            eps = _default_eps(input.dtype)
        return core.eps_fault(eps)
    if not weight:
        return "stock multiplies by ones the size of the activation"
    return core.dtype_fault(input, weight)


@lowers("rms_norm", fault=_rms_fault)
def rms_norm(b: Builder, input: Value, normalized_shape: Ints, weight: Value | None, eps: Operand | None) -> Value:
    x, _ = core.widen(b, input, weight)
    axes = _trailing_axes(b, normalized_shape, weight)
    if axes is None:
        x, weight = _as_rows(b, x, normalized_shape, weight)  # type: ignore[assignment]
    if eps is None:
        weight_dtype = weight.dtype if weight else None
        eps = _default_eps(input.dtype or weight_dtype)
    # Pow, ReduceMean, Add, Sqrt, Div is the form that ONNX Runtime fuses.
    y = x / core.deviation(b, b.reduce("Mean", b.op("Pow", x, 2.0), axes or [-1], keep=True), eps)
    y = core.affine(b, y, weight, None)
    if not axes:
        y = b.reshape_exactly(y, b.shape(input))
    return core.restore(b, y, input, weight)


@lowers("_fused_rms_norm", only=DYNAMO)
def fused_rms_norm(
    b: Builder, input: Value, normalized_shape: Ints, weight: Value | None, eps: Operand | None
) -> tuple[Value, Value | None]:
    """What is left of `rms_norm` on a GPU. It also gives the inverse deviation, for the gradient."""
    y = rms_norm(b, input, normalized_shape, weight, eps)
    if not core.wants_statistics(b):
        return y, None
    if eps is None:
        eps = _default_eps(input.dtype)
    x, _ = core.widen(b, input, weight)
    mean_square = b.reduce("Mean", x * x, _trailing_axes(b, normalized_shape, weight), keep=True)
    return y, core.statistic(b, 1, 1.0 / core.deviation(b, mean_square, eps), input, weight)


@functools.cache
def _default_eps(dtype: torch.dtype | None) -> float:
    """For 16-bit inputs, some torch versions take that dtype's eps and some float32's: ask this one."""
    if dtype not in core.HALF_TYPES:
        return torch.finfo(dtype or torch.float32).eps
    with aten.eager_mode():
        probe = torch.nn.functional.rms_norm(torch.full((1,), 2.0**-8, dtype=dtype, device="cpu"), [1])
        if probe.item() > 0.9:  # hardly shrunk, so eps is the smaller one
            return torch.finfo(torch.float32).eps
        return torch.finfo(dtype).eps
