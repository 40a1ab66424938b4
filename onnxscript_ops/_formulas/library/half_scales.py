"""A float16 tensor times or over a number that float16 cannot hold, as in `total / (height * width)`, on dynamo.

PyTorch computes that in float32, and the exporter first makes infinity or 0 of the number.
"""

from __future__ import annotations

import torch
from torch import Tensor

from ..._core.aten import is_symbolic
from ..._core.registry import DYNAMO
from ..._ops.arithmetic import BEYOND_HALF, is_beyond_half
from ..registry import formula


def _factor_fault(self: object, other: object) -> str | None:
    is_half = isinstance(self, Tensor) and self.dtype == torch.float16
    return BEYOND_HALF if is_half and is_beyond_half(other) else None


def _divisor_fault(self: object, other: object) -> str | None:
    if not isinstance(self, Tensor) or self.dtype != torch.float16:
        return None
    is_a_count = isinstance(other, Tensor) and other.dim() == 0 and other.dtype in (torch.int32, torch.int64)
    return BEYOND_HALF if is_a_count or is_symbolic(other) or is_beyond_half(other) else None


@formula("mul.Tensor", fault=_factor_fault, only=DYNAMO)
def multiply(self: Tensor, other: float) -> Tensor:
    return (self.float() * other).half()


@formula("div.Tensor", fault=_divisor_fault, only=DYNAMO)
def divide(self: Tensor, other: Tensor | float) -> Tensor:
    return (self.float() / other).half()
