"""Keeping a layer in training mode inside a model in eval mode, as Monte Carlo dropout does.

The exporter puts the whole model in eval mode, and afterwards gives every layer the model's mode.
"""

from __future__ import annotations

import torch


def layers_left_training(model: object) -> list[torch.nn.Module]:
    """None of a model in training mode, which the user has merely not switched."""
    if not isinstance(model, torch.nn.Module) or getattr(model, "training", True):  # a frozen script has no mode
        return []
    return [each for each in model.modules() if getattr(each, "training", False)]


def keep_training(layers: list[torch.nn.Module]) -> None:
    for layer in layers:
        layer.training = True
