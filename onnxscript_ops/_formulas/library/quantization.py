"""The fused quantizer of the default recipe for quantization-aware training."""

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
