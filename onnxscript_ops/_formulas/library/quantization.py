"""The quantizers of quantization-aware training that learn or observe their own scale."""

from __future__ import annotations

import torch
from torch import Tensor

from ..._core.registry import DYNAMO
from ..registry import formula


def _fault() -> str:
    return "it writes to its buffers even when it is frozen, and stock has no translation"


@formula("fused_moving_avg_obs_fake_quant", fault=_fault, only=DYNAMO)
def fused_fake_quantize(
    self: Tensor,
    observer_on: Tensor,
    fake_quant_on: Tensor,
    running_min: Tensor,
    running_max: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    quant_min: int,
    quant_max: int,
    ch_axis: int,
    per_row_fake_quant: bool,
    symmetric_quant: bool,
) -> Tensor:
    """Our copy of the operator does not write, and its lowering refuses an observer that is on."""
    buffers = observer_on, fake_quant_on, running_min, running_max, scale, zero_point
    settings = quant_min, quant_max, ch_axis, per_row_fake_quant, symmetric_quant
    return torch.ops.symbolics.fused_moving_avg_obs_fake_quant(self, *buffers, 0.0, *settings)


def _whole(zero_point: Tensor, quant_min: int, quant_max: int) -> Tensor:
    return zero_point.detach().round().clamp(quant_min, quant_max).to(torch.int32)


@formula("_fake_quantize_learnable_per_tensor_affine")
def learnable_per_tensor(self: Tensor, scale: Tensor, zero_point: Tensor, quant_min: int, quant_max: int) -> Tensor:
    whole = _whole(zero_point, quant_min, quant_max)
    return torch.fake_quantize_per_tensor_affine(self, scale.detach(), whole, quant_min, quant_max)


@formula("_fake_quantize_learnable_per_channel_affine")
def learnable_per_channel(
    self: Tensor, scale: Tensor, zero_point: Tensor, axis: int, quant_min: int, quant_max: int
) -> Tensor:
    whole = _whole(zero_point, quant_min, quant_max)
    return torch.fake_quantize_per_channel_affine(self, scale.detach(), whole, axis, quant_min, quant_max)
