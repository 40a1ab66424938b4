"""The fake quantizers of quantization-aware training, as QuantizeLinear and DequantizeLinear, which runtimes match."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from .._core import aten
from .._core.builder import Builder
from .._core.registry import DYNAMO, TORCHSCRIPT, lowers
from .._core.value import Int, Operand, Value
from .axes import constant_axis
from .windows import with_trailing_axes

_STOCKS_RANGES = ((0, 255), (-128, 127), (0, 127))
_STORAGE = {torch.uint8: (0, 255), torch.int8: (-128, 127)}
_PER_CHANNEL_FROM = 13
_TIES = "ONNX divides by the scale where PyTorch multiplies by its inverse, which moves a weight on a tie"


@dataclass(frozen=True)
class _Grid:
    """The values `(level - zero_point) * scale`, for the levels from `lowest` to `highest`."""

    scale: Value  # of rank 0, or one for each channel
    zero_point: Value
    lowest: int
    highest: int
    axis: int | None

    @property
    def has_fractions(self) -> bool:
        return self.zero_point.dtype is not None and self.zero_point.dtype.is_floating_point

    def against(self, b: Builder, x: Value, parameter: Value) -> Value:
        """In float32, and shaped to broadcast."""
        if self.axis is None:
            trailing = 0
        else:
            trailing = b.rank(x) - self.axis - 1
        return with_trailing_axes(b, b.cast(parameter, torch.float32), trailing)


def _stored_number(b: Builder, given: Operand) -> torch.Tensor | None:
    if isinstance(given, Value):
        return b.stored(given)
    return torch.tensor(given)


def _may_have_ties(b: Builder, x: Value, scale: torch.Tensor | None, axis: int | None) -> bool:
    """Only weights count. Rounding an activation first would hide the pattern from runtimes."""
    if not b.is_fixed(x):
        return False
    weight = b.stored(x)
    if weight is None or scale is None:
        return True
    with aten.eager_mode(), torch.no_grad():
        weight, scale = weight.float(), scale.to(weight.device, torch.float32)
        if axis is not None:
            weight = weight.movedim(axis, -1)
        return not torch.equal((weight / scale).round(), (weight * scale.reciprocal()).round())


def _fault(
    b: Builder, self: Value, scale: Operand, zero_point: Operand, quant_min: Int, quant_max: Int, axis: Any = None
) -> str | None:
    if (quant_min, quant_max) not in _STOCKS_RANGES:
        return "stock has only the ranges of 7 and 8 bits"
    if isinstance(zero_point, Value) and zero_point.dtype and zero_point.dtype.is_floating_point:
        return "stock drops the fraction of a zero point"
    if not isinstance(axis, Value) and _may_have_ties(b, self, _stored_number(b, scale), axis):
        return _TIES
    return None


@lowers(
    "fake_quantize_per_tensor_affine",
    "fake_quantize_per_tensor_affine.tensor_qparams",
    "fake_quantize_per_channel_affine",
    fault=_fault,
)
def fake_quantize(
    b: Builder, self: Value, scale: Operand, zero_point: Operand, quant_min: Int, quant_max: Int, axis: Any = None
) -> Value:
    if isinstance(quant_min, Value) or isinstance(quant_max, Value):
        raise b.refuse("its range is computed at run time", "Pass constants")
    if axis is None:
        axis = None
    else:
        axis = constant_axis(b, axis) % b.rank(self)
    has_ties = _may_have_ties(b, self, _stored_number(b, scale), axis)
    scales = b.cast(scale, torch.float32)
    zero_points = b.like(zero_point, None)
    if axis is None:
        scales, zero_points = (each if each.rank == 0 else b.reshape(each, []) for each in (scales, zero_points))
    return _on_the_grid(b, self, _Grid(scales, zero_points, quant_min, quant_max, axis), has_ties)


@lowers("fused_moving_avg_obs_fake_quant", only=TORCHSCRIPT)
@lowers("symbolics::fused_moving_avg_obs_fake_quant", only=DYNAMO)
def fused_fake_quantize(
    b: Builder,
    self: Value,
    observer_on: Value,
    fake_quant_on: Value,
    running_min: Value,
    running_max: Value,
    scale: Value,
    zero_point: Value,
    quant_min: int,
    quant_max: int,
    ch_axis: int,
    per_row_fake_quant: bool,
    symmetric_quant: bool,
) -> Value:
    buffers = [b.stored(each) for each in (observer_on, fake_quant_on, running_min, running_max, scale, zero_point)]
    copies = [each.detach().to("cpu", copy=True) for each in buffers if each is not None]
    if len(copies) < len(buffers):
        raise b.refuse("its switches and ranges are not the model's buffers", "Use torch.ao.quantization.FakeQuantize")
    is_observing, is_quantizing, lows, _, scales, zero_points = copies
    if is_observing.item() or (is_quantizing.item() and not lows.numel()):
        raise b.refuse(
            "its observer is on or has seen no data, and a file keeps nothing between runs",
            "Calibrate the model, and then call model.apply(torch.ao.quantization.disable_observer)",
        )
    if not is_quantizing.item():
        return self
    # The operator works the scale out anew on each call, and writes it to the buffer.
    blank = torch.zeros(lows.numel(), 1, device="cpu")
    torch.ops.aten.fused_moving_avg_obs_fake_quant(
        blank, *copies, 0.0, quant_min, quant_max, 0, per_row_fake_quant, symmetric_quant
    )
    axis = None
    if per_row_fake_quant:
        axis = ch_axis % b.rank(self)
    scales, zero_points = (each if per_row_fake_quant else each.reshape(()) for each in (scales, zero_points))
    grid = _Grid(b.const(scales.tolist(), torch.float32), b.const(zero_points.tolist()), quant_min, quant_max, axis)
    return _on_the_grid(b, self, grid, _may_have_ties(b, self, scales, axis))


def _on_the_grid(b: Builder, given: Value, grid: _Grid, has_ties: bool) -> Value:
    """Quantize and dequantize: with ONNX's own pair of nodes, if it has a type for the grid."""
    x = b.cast(given, torch.float32)
    scale, zero_point = (grid.against(b, given, each) for each in (grid.scale, grid.zero_point))
    storage = _storage_for(b, grid)
    if storage is None:
        return b.cast_like(_by_arithmetic(b, x, scale, zero_point, grid), given)
    if has_ties:
        x = b.op("Round", _in_steps(x, scale)) * scale
    if (grid.lowest, grid.highest) != _STORAGE[storage]:
        low, high = ((level - zero_point) * scale for level in (grid.lowest, grid.highest))
        if grid.axis is None:
            x = b.op("Clip", x, low, high)
        else:
            x = b.clamp(x, low, high)
    parameters = grid.scale, b.cast(grid.zero_point, storage)
    per_channel = {} if grid.axis is None else {"axis": grid.axis}
    levels = b.op("QuantizeLinear", x, *parameters, **per_channel)
    return b.cast_like(b.op("DequantizeLinear", levels, *parameters, **per_channel), given)


def _in_steps(x: Value, scale: Value) -> Value:
    """As PyTorch rounds it. ONNX Runtime's optimizer would turn `x * (1 / scale)` back into a division."""
    return x * (2.0 / (scale * 2.0))


def _storage_for(b: Builder, grid: _Grid) -> torch.dtype | None:
    """None where QuantizeLinear cannot hold the grid."""
    if grid.has_fractions or (grid.axis is not None and b.opset < _PER_CHANNEL_FROM):
        return None
    fitting = (dtype for dtype, (low, high) in _STORAGE.items() if low <= grid.lowest and grid.highest <= high)
    return next(fitting, None)


def _by_arithmetic(b: Builder, x: Value, scale: Value, zero_point: Value, grid: _Grid) -> Value:
    """PyTorch rounds before it adds a whole zero point, and after it adds one that may have a fraction."""
    steps = _in_steps(x, scale)
    if grid.has_fractions:
        levels = b.op("Round", steps + zero_point)
    else:
        levels = b.op("Round", steps) + zero_point
    return (b.clamp(levels, float(grid.lowest), float(grid.highest)) - zero_point) * scale
