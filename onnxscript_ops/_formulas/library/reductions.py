"""Reductions that are given no axis, or a `dtype` to compute in, to which the exporters only cast the result."""

from __future__ import annotations

import torch
from torch import Tensor

from ..._core.registry import DYNAMO, TORCHSCRIPT
from ..registry import formula
from .common import cast

_CASTS_LATE = "stock computes in the dtype of the operand, and not in the given one"


def _dtype_fault(self: Tensor, dtype: torch.dtype | None) -> str | None:
    return None if dtype in (None, self.dtype) else _CASTS_LATE


def _softmax_fault(self: Tensor, dtype: torch.dtype | None) -> str | None:
    """Attention asks for float32 from 16 bits. Runtimes sum in that anyway, and their fusers look for stock's nodes."""
    if self.is_floating_point() and dtype != torch.float64:
        return None
    return _dtype_fault(self, dtype)


def _has_no_axis(dim: list[int] | None) -> str | None:
    return None if dim else "stock needs an axis"


def _mean_fault(self: Tensor, dim: list[int] | None, dtype: torch.dtype | None) -> str | None:
    return _has_no_axis(dim) or _dtype_fault(self, dtype)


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


@formula("softmax.int", fault=_softmax_fault)
def softmax(self: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    return self.to(dtype).softmax(dim)


@formula("log_softmax.int", fault=_softmax_fault)
def log_softmax(self: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    return self.to(dtype).log_softmax(dim)


@formula("linalg_matrix_norm.default", "linalg_matrix_norm.str_ord", fault=_dtype_fault, only=TORCHSCRIPT)
def matrix_norm(self: Tensor, ord: float | str, dim: list[int], keepdim: bool, dtype: torch.dtype) -> Tensor:
    return torch.linalg.matrix_norm(self.to(dtype), ord, dim, keepdim)
