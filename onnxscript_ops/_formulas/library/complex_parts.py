"""Operators that only move or add up elements, and so can work on a complex tensor's two parts in turn."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._core.registry import DYNAMO
from ..formula import has_a_dynamic_size
from ..registry import formula

_aten = torch.ops.aten


def _fault(self: Tensor) -> str | None:
    return "stock has no translation for a complex tensor" if self.is_complex() else None


_for_complex = functools.partial(formula, fault=_fault, only=DYNAMO)


def _by_parts(operator: Callable[..., Tensor], z: Tensor, *arguments: Any) -> Tensor:
    parts = [operator(each, *arguments) for each in torch.view_as_real(z.resolve_conj()).unbind(-1)]
    return torch.view_as_complex(torch.stack(parts, -1))


@_for_complex("repeat.default")
def repeat(self: Tensor, repeats: list[int]) -> Tensor:
    return _by_parts(_aten.repeat, self, repeats)


@_for_complex("index.Tensor")
def index(self: Tensor, indices: list[Tensor | None]) -> Tensor:
    return _by_parts(_aten.index, self, indices)


@_for_complex("index_select.default")
def index_select(self: Tensor, dim: int, index: Tensor) -> Tensor:
    return _by_parts(_aten.index_select, self, dim, index)


@_for_complex("gather.default")
def gather(self: Tensor, dim: int, index: Tensor) -> Tensor:
    return _by_parts(_aten.gather, self, dim, index)


@_for_complex("flip.default")
def flip(self: Tensor, dims: list[int]) -> Tensor:
    return _by_parts(_aten.flip, self, dims)


@_for_complex("roll.default")
def roll(self: Tensor, shifts: list[int], dims: list[int]) -> Tensor:
    return _by_parts(_aten.roll, self, shifts, dims)


@_for_complex("sum.dim_IntList")
def sum_along(self: Tensor, dim: list[int] | None, keepdim: bool, dtype: torch.dtype | None) -> Tensor:
    return _by_parts(_aten.sum.dim_IntList, self.to(dtype or self.dtype), dim, keepdim)


def _zeros_fault(size: list[int], dtype: torch.dtype | None) -> str | None:
    if dtype is not None and dtype.is_complex and has_a_dynamic_size(size):
        return "stock gives these zeros no imaginary parts"
    return None


@formula("zeros.default", fault=_zeros_fault, only=DYNAMO)
def zeros(size: list[int], dtype: torch.dtype, device: torch.device | None) -> Tensor:
    return torch.view_as_complex(torch.zeros([*size, 2], dtype=dtype.to_real(), device=device))
