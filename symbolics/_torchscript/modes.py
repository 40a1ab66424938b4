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


def mode_during_the_export(model: object, requested: torch.onnx.TrainingMode | None) -> bool | None:
    """Whether the exporter switches training on or off. None if each layer keeps its mode."""
    if requested == torch.onnx.TrainingMode.TRAINING:
        return True
    if requested == torch.onnx.TrainingMode.PRESERVE or not getattr(model, "training", False):
        return None
    return False


def keep_training(layers: list[torch.nn.Module]) -> None:
    for layer in layers:
        layer.training = True
