"""Products and reshapes whose formula in torch fixes the sizes, or that have none."""

from __future__ import annotations

import torch
from torch import Tensor

from ..._core.registry import DYNAMO, TORCHSCRIPT
from ..formula import has_a_dynamic_size
from ..registry import formula


def _kron_fault(self: Tensor, other: Tensor) -> str | None:
    return "torch's formula fixes the sizes" if has_a_dynamic_size([*self.shape, *other.shape]) else None


@formula("kron", only=TORCHSCRIPT)
@formula("kron.default", fault=_kron_fault, only=DYNAMO)
def kron(self: Tensor, other: Tensor) -> Tensor:
    rank = max(self.dim(), other.dim())
    outer, inner = ([*[1] * (rank - each.dim()), *each.shape] for each in (self, other))
    spread_outer = self.reshape([size for each in outer for size in (each, 1)])
    spread_inner = other.reshape([size for each in inner for size in (1, each)])
    return (spread_outer * spread_inner).reshape([one * another for one, another in zip(outer, inner)])


@formula("bilinear", only=TORCHSCRIPT)
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    # [..., 1, 1, first] @ [outputs, first, second]
    halfway = (input1.unsqueeze(-2).unsqueeze(-2) @ weight).sum(-2)
    products = (halfway * input2.unsqueeze(-2)).sum(-1)
    if bias is None:
        return products
    return products + bias


@formula("addbmm", only=TORCHSCRIPT)
def addbmm(self: Tensor, batch1: Tensor, batch2: Tensor, beta: float, alpha: float) -> Tensor:
    """With a `beta` of 0, not even a NaN of `self` counts."""
    if not self.is_floating_point():  # PyTorch cuts the factors down to the tensors' dtype
        beta = int(beta)
        alpha = int(alpha)
    total = (batch1 @ batch2).sum(0, dtype=self.dtype) * alpha
    if isinstance(beta, (int, float)) and beta == 0:
        return total
    return total + self * beta


@formula("channel_shuffle", "native_channel_shuffle", only=TORCHSCRIPT)
def channel_shuffle(self: Tensor, groups: int) -> Tensor:
    grouped = self.reshape(self.size(0), groups, self.size(1) // groups, -1)
    return grouped.transpose(1, 2).reshape(self.shape)


# A file has no sparse tensors, but torch.sparse takes dense ones too.


@formula("_sparse_mm.default")
def sparse_mm(sparse: Tensor, dense: Tensor) -> Tensor:
    return sparse @ dense


@formula("_sparse_addmm.default")
def sparse_addmm(self: Tensor, mat1: Tensor, mat2: Tensor, beta: float, alpha: float) -> Tensor:
    return torch.addmm(self, mat1, mat2, beta=beta, alpha=alpha)
