"""What follows from a Cholesky factor or a triangular solve, and covariances."""

from __future__ import annotations

import torch
from torch import Tensor

from ..registry import formula
from .common import places_up_to


@formula("cholesky")
def cholesky(self: Tensor, upper: bool) -> Tensor:
    return torch.linalg.cholesky(self, upper=upper)


@formula("triangular_solve")
def triangular_solve(
    self: Tensor, A: Tensor, upper: bool, transpose: bool, unitriangular: bool
) -> tuple[Tensor, Tensor]:
    """The second result is A, with the batch axes of both."""
    matrices = A.transpose(-2, -1) if transpose else A
    solution = torch.linalg.solve_triangular(matrices, self, upper=upper != transpose, unitriangular=unitriangular)
    return solution, A * A.new_ones((*solution.shape[:-2], 1, 1))


@formula("cholesky_solve")
def cholesky_solve(self: Tensor, input2: Tensor, upper: bool) -> Tensor:
    lower = input2.transpose(-2, -1) if upper else input2
    halfway = torch.linalg.solve_triangular(lower, self, upper=False)
    return torch.linalg.solve_triangular(lower.transpose(-2, -1), halfway, upper=True)


@formula("cholesky_inverse")
def cholesky_inverse(self: Tensor, upper: bool) -> Tensor:
    places = places_up_to(self.size(-1), self.device)
    identity = (places.unsqueeze(1) == places).to(self.dtype)
    return cholesky_solve(identity, self, upper)


def _reads_values() -> str:
    return "PyTorch's own formula checks values, which a graph cannot"


@formula("cov", fault=_reads_values)
def cov(self: Tensor, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None) -> Tensor:
    x = self.reshape(1, -1) if self.dim() < 2 else self
    if not x.is_floating_point():
        x = x.to(torch.get_default_dtype())
    weights = torch.ones_like(x[0])
    for factor in (fweights, aweights):
        if factor is not None:
            weights = weights * factor
    total = weights.sum()
    lost: Tensor | int
    if aweights is None:
        lost = 1
    else:
        lost = (weights * aweights).sum() / total
    centred = x - (x * weights).sum(1, keepdim=True) / total
    return ((centred * weights) @ centred.t() / (total - correction * lost).relu()).squeeze()


@formula("corrcoef", fault=_reads_values)
def corrcoef(self: Tensor) -> Tensor:
    x = self.reshape(1, -1) if self.dim() < 2 else self
    if not x.is_floating_point():
        x = x.to(torch.get_default_dtype())
    centred = x - x.mean(1, keepdim=True)
    unit = centred / (centred * centred).sum(1, keepdim=True).sqrt()
    return (unit @ unit.t()).clamp(-1, 1).squeeze()
