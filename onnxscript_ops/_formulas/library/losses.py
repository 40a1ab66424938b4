"""The losses, and forms of cross entropy, that the exporters lack."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional

from ..._core import aten
from ..._core.registry import DYNAMO
from ..registry import formula, formula_for_calls
from .common import MEAN, NO_REDUCTION, cast, places_up_to

_REDUCTIONS = "none", "mean", "sum"  # by their numbers in a schema


def _fault(self: Tensor, target: Tensor, reduction: int, label_smoothing: float) -> str | None:
    if target.is_floating_point():
        return "ONNX's loss takes no probabilities for a target"
    if label_smoothing:
        return "ONNX's loss has no label smoothing"
    return "ONNX's loss needs a batch axis" if self.dim() == 1 else _unreduced_fault(self, reduction)


def _unreduced_fault(self: Tensor, reduction: int) -> str | None:
    if reduction == NO_REDUCTION and self.dim() == 2 and any(map(aten.is_symbolic, self.shape)):
        return "stock takes the losses of a dynamic batch for one number"
    return None


@formula("nll_loss", "nll_loss_nd", fault=_unreduced_fault, only=DYNAMO)
def unreduced_nll_loss(self: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int) -> Tensor:
    is_ignored = target == ignore_index
    classes = target.long().masked_fill(is_ignored, 0)
    losses = -self.gather(1, classes.unsqueeze(1)).squeeze(1)
    if weight is not None:
        losses = losses * weight[classes]
    return losses.masked_fill(is_ignored, 0)


@formula("cross_entropy_loss", fault=_fault)
def cross_entropy(
    self: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int, label_smoothing: float
) -> Tensor:
    axis = 1 if self.dim() > 1 else 0
    surprise = -cast(self, torch.promote_types(self.dtype, torch.float32)).log_softmax(axis)
    if weight is not None:
        surprise = surprise * weight.reshape(-1, *[1] * (self.dim() - axis - 1))

    if target.is_floating_point():
        losses = (surprise * target).sum(axis)
        shares = torch.ones_like(losses)
    else:
        is_ignored = target == ignore_index
        classes = target.long().masked_fill(is_ignored, 0)
        shape = target.shape if axis else ()  # with no batch, the target may still have the shape [1]
        classes = classes.reshape(shape)
        losses = surprise.gather(axis, classes.unsqueeze(axis)).sum(axis)
        if weight is None:
            shares = torch.ones_like(losses)
        else:
            shares = cast(weight[classes], losses.dtype)
    if label_smoothing:
        losses = losses * (1 - label_smoothing) + surprise.mean(axis) * label_smoothing
    if not target.is_floating_point():
        losses = losses.masked_fill(is_ignored, 0)
        shares = shares.masked_fill(is_ignored, 0)

    if reduction != NO_REDUCTION:
        if reduction == MEAN:
            losses = losses.sum() / shares.sum()
        else:
            losses = losses.sum()
    return cast(losses, torch.result_type(self, target))


@formula("multilabel_margin_loss.default", fault=lambda: "stock has no translation")
def multilabel_margin_loss(self: Tensor, target: Tensor, reduction: int) -> Tensor:
    """A row of `target` lists its classes up to the first negative number. One that is listed twice counts twice."""
    scores = torch.atleast_1d(self)
    labels = torch.atleast_1d(target)
    is_listed = (labels < 0).long().cumsum(-1) == 0
    classes = places_up_to(scores.size(-1), scores.device)
    matches = (labels.unsqueeze(-1) == classes) & is_listed.unsqueeze(-1)
    counts = matches.to(scores.dtype).sum(-2)
    margins = (1 - scores.unsqueeze(-1) + scores.unsqueeze(-2)).relu()
    weights = counts.unsqueeze(-1) * (counts == 0).unsqueeze(-2)
    losses = (margins * weights).sum(-1).mean(-1)
    return _reduced(losses, reduction)


@formula_for_calls(functional.gaussian_nll_loss, is_needed=lambda arguments: isinstance(arguments["var"], Tensor))
def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Tensor, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """PyTorch's own checks the variance's values, which torch.export cannot."""
    if var.dim() < input.dim():  # one for each row
        var = var.unsqueeze(-1)
    variance = var.clamp(min=eps)
    losses = (variance.log() + (input - target).square() / variance) / 2
    if full:
        losses = losses + math.log(2 * math.pi) / 2
    return _reduced(losses, _REDUCTIONS.index(reduction))


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    if reduction == NO_REDUCTION:
        return losses
    return losses.mean() if reduction == MEAN else losses.sum()
