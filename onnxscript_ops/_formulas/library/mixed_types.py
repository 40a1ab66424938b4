"""Whole numbers beside floats, as in `1.0 - attention_mask`, whose types the dynamo exporter fails to promote."""

from __future__ import annotations

import torch
from torch import Tensor

from ..._core.registry import DYNAMO
from ..registry import formula


def _is_a_float(number: float) -> bool:
    return isinstance(number, (float, torch.SymFloat))


def _fault(self: Tensor, other: float) -> str | None:
    is_whole = not self.is_floating_point() and not self.is_complex()
    if is_whole and _is_a_float(other):
        return "stock cannot take an integer tensor from a float"
    return None


@formula("rsub.Scalar", fault=_fault, only=DYNAMO)
def subtract_from_a_number(self: Tensor, other: float, alpha: float) -> Tensor:
    return torch.rsub(self.to(torch.get_default_dtype()), other, alpha=alpha)


def _bounds_fault(min: float | None, max: float | None) -> str | None:
    if min is not None and max is not None and _is_a_float(min) != _is_a_float(max):
        return "stock cannot take a whole number and a float for the two bounds"
    return None


@formula("clamp.default", "clip.default", fault=_bounds_fault, only=DYNAMO)
def clamp(self: Tensor, min: float, max: float) -> Tensor:
    return self.clamp(min=min).clamp(max=max)
