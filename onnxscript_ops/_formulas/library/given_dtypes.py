"""An operator's `dtype` is the one to compute in. The exporters compute in the operand's, and cast the result."""

from __future__ import annotations

import torch
from torch import Tensor

from ..._core.registry import DYNAMO, TORCHSCRIPT
from ..registry import formula

_CASTS_LATE = "stock computes in the dtype of the operand, and not in the given one"


def _fault(self: Tensor, dtype: torch.dtype | None) -> str | None:
    return None if dtype in (None, self.dtype) else _CASTS_LATE


def _softmax_fault(self: Tensor, dtype: torch.dtype | None) -> str | None:
    """Attention asks for float32 from 16 bits. Runtimes sum in that anyway, and their fusers look for stock's nodes."""
    if self.is_floating_point() and dtype != torch.float64:
        return None
    return _fault(self, dtype)


@formula("mean.dim", fault=_fault, only=DYNAMO)
def mean(self: Tensor, dim: list[int] | None, keepdim: bool, dtype: torch.dtype) -> Tensor:
    return self.to(dtype).mean(dim, keepdim)


@formula("softmax.int", fault=_softmax_fault)
def softmax(self: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    return self.to(dtype).softmax(dim)


@formula("log_softmax.int", fault=_softmax_fault)
def log_softmax(self: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    return self.to(dtype).log_softmax(dim)


@formula("linalg_matrix_norm.default", "linalg_matrix_norm.str_ord", fault=_fault, only=TORCHSCRIPT)
def matrix_norm(self: Tensor, ord: float | str, dim: list[int], keepdim: bool, dtype: torch.dtype) -> Tensor:
    return torch.linalg.matrix_norm(self.to(dtype), ord, dim, keepdim)
