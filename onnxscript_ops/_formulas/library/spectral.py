"""What follows from singular values and the pseudoinverse, where torch's own formula will not do."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from ..._core.errors import UnsupportedError
from ..._core.locations import users_line
from ..._core.registry import DYNAMO
from ..formula import has_a_dynamic_size
from ..registry import formula
from .common import cast

_NEGLIGIBLE = 1e-5  # of the largest singular value


def _zeros_fault(compute_uv: bool) -> str | None:
    return None if compute_uv else "torch's formula fixes the sizes of the zeros that stand for U and V"


@formula("svd", fault=_zeros_fault)
def svd_without_vectors(self: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    *leading, rows, columns = self.shape
    u = self.new_zeros((*leading, rows, rows))
    v = self.new_zeros((*leading, columns, columns))
    return u, torch.linalg.svdvals(self), v


def _norm_fault(self: Tensor, ord: float | None, dim: Sequence[int] | None) -> str | None:
    axis_count = self.dim() if dim is None else len(dim)
    if ord is None or axis_count != 2:
        return None
    is_needed = abs(ord) == 2 or has_a_dynamic_size(self.shape)
    return "torch's formula fixes a dynamic size" if is_needed else None


@formula("linalg_matrix_norm.default", "linalg_norm.default", fault=_norm_fault, only=DYNAMO)
def matrix_norm(
    self: Tensor, ord: float, dim: Sequence[int] | None, keepdim: bool, dtype: torch.dtype | None
) -> Tensor:
    axes = [axis % self.dim() for axis in dim or (0, 1)]
    matrices = cast(self, dtype or self.dtype).movedim(axes, (-2, -1))
    if abs(ord) == 2:
        values = torch.linalg.svdvals(matrices)
    elif abs(ord) == 1:
        values = matrices.abs().sum(-2)
    else:
        values = matrices.abs().sum(-1)
    norms = values.amax(-1) if ord > 0 else values.amin(-1)
    if not keepdim:
        return norms
    return norms.unsqueeze(min(axes)).unsqueeze(max(axes))


def _lstsq_fault() -> str:
    return "stock has no translation, and torch.export cannot tell the shape of its residuals"


@formula("linalg_lstsq", fault=_lstsq_fault)
def lstsq(self: Tensor, b: Tensor, rcond: float | None, driver: str | None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each of LAPACK's drivers leaves some of the results empty."""
    default_driver = "gelsy" if self.device.type == "cpu" else "gels"
    driver = (driver or default_driver).lower()
    rtol = _tolerance(rcond, driver, self.dtype)
    is_vector = b.dim() == 1 or (b.dim() == self.dim() - 1 and b.shape == self.shape[:-1])
    targets = b.unsqueeze(-1) if is_vector else b
    solution = torch.linalg.pinv(self, rtol=rtol) @ targets
    matrices = self.expand(*solution.shape[:-2], -1, -1)

    residuals = self.new_zeros(0)
    rank = self.new_zeros(0, dtype=torch.int64)
    singular_values = self.new_zeros(0)
    if driver != "gels":
        rank = torch.linalg.matrix_rank(matrices, rtol=rtol)
    if driver in ("gelsd", "gelss"):
        singular_values = torch.linalg.svdvals(matrices)
    if driver != "gelsy" and _has_residuals(self, rank):
        residuals = (matrices @ solution - targets).square().sum(-2)
    if is_vector:
        solution = solution.squeeze(-1)
    return solution, residuals, rank, singular_values


def _has_residuals(matrices: Tensor, ranks: Tensor) -> Tensor:
    """Whether they are tall, and all of full rank. As a tensor, it is a branch of the model on either exporter."""
    rows = matrices.new_full((), matrices.size(-2), dtype=torch.int64)
    columns = matrices.size(-1)
    is_tall = rows > columns
    return is_tall & (ranks == columns).all()


def _tolerance(rcond: float | None, driver: str, dtype: torch.dtype) -> float | None:
    """None stands for the default, which `pinv` shares."""
    if driver == "gels":  # which takes the rank to be full
        return 0.0
    if rcond is None:
        return None
    if driver == "gelsy" and rcond > _NEGLIGIBLE:
        raise UnsupportedError(
            f"aten::linalg_lstsq in {users_line()} cannot be exported: with so large an rcond, its default driver "
            'drops other directions than a file does. Pass driver="gelsd".'
        )
    return torch.finfo(dtype).eps / 2 if rcond < 0 else rcond
