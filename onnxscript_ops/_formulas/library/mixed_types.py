"""A float less an integer tensor, as in `1.0 - attention_mask`. The dynamo exporter fails to promote its types."""

from __future__ import annotations

import torch
from torch import Tensor

from ..._core.registry import DYNAMO
from ..registry import formula


def _fault(self: Tensor, other: float) -> str | None:
    is_whole = not self.is_floating_point() and not self.is_complex()
    if is_whole and isinstance(other, (float, torch.SymFloat)):
        return "stock cannot take an integer tensor from a float"
    return None


@formula("rsub.Scalar", fault=_fault, only=DYNAMO)
def subtract_from_a_number(self: Tensor, other: float, alpha: float) -> Tensor:
    return torch.rsub(self.to(torch.get_default_dtype()), other, alpha=alpha)
