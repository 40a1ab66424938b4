"""Reductions that are given no axis, or a `dtype` to compute in, to which the exporters only cast the result."""

from __future__ import annotations

import torch
from torch import Tensor

from ..._core.registry import DYNAMO
from ..registry import formula
from .common import cast


def _has_no_axis(dim: list[int] | None) -> str | None:
    return None if dim else "stock needs an axis"


def _mean_fault(self: Tensor, dim: list[int] | None, dtype: torch.dtype | None) -> str | None:
    if dtype not in (None, self.dtype):
        return "stock computes in the dtype of the operand, and not in the given one"
    return _has_no_axis(dim)


def _has_an_empty_list(dim: list[int] | None) -> str | None:
    return "stock takes an empty list for all axes" if dim == [] else None


@formula("amax", fault=_has_no_axis, only=DYNAMO)
def amax(self: Tensor, keepdim: bool) -> Tensor:
    if self.dim():
        return self.amax(list(range(self.dim())), keepdim)
    return self.clone()


@formula("amin", fault=_has_no_axis, only=DYNAMO)
def amin(self: Tensor, keepdim: bool) -> Tensor:
    if self.dim():
        return self.amin(list(range(self.dim())), keepdim)
    return self.clone()


@formula("mean.dim", fault=_mean_fault, only=DYNAMO)
def mean(self: Tensor, dim: list[int] | None, keepdim: bool, dtype: torch.dtype | None) -> Tensor:
    operand = cast(self, dtype or self.dtype)
    if self.dim():
        return operand.mean(dim or list(range(self.dim())), keepdim)
    return operand.clone()


@formula("any.dims", "all.dims", fault=_has_an_empty_list, only=DYNAMO)
def truths_along_no_axis(self: Tensor) -> Tensor:
    truths = self.bool()
    return truths.byte() if self.dtype == torch.uint8 else truths
