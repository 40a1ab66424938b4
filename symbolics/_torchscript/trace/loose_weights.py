"""Weights that no module has registered, such as those of layers in a plain list, or of a global one.

The tracer takes any tensor that it does not know for a constant, but rejects one that requires a gradient.
"""

from __future__ import annotations

from collections.abc import Iterable

import torch

from .. import private_torch


def is_rejection(error: Exception) -> bool:
    return str(error).startswith("Cannot insert a Tensor that requires grad as a constant")


def enter(items: Iterable[object]) -> None:
    """Make a constant of each such tensor among these."""
    for item in items:
        if isinstance(item, torch.Tensor) and item.requires_grad:
            _enter(item)


def _enter(tensor: torch.Tensor) -> None:
    if tensor.is_leaf:  # this spares the rejection, whose message prints every element
        tensor.requires_grad = False
        private_torch.traced_value(tensor)
        tensor.requires_grad = True
    elif private_torch.traced_value(tensor) is None:
        with private_torch.not_tracing():
            constant = tensor.detach()
        private_torch.set_traced_value(tensor, private_torch.value_of(constant))
