"""Operands of different dtypes, as in `1.0 - attention_mask`, which an exporter fails to promote."""

from __future__ import annotations

import functools

import torch
from torch import Tensor

from ..._core.registry import DYNAMO, TORCHSCRIPT
from ..registry import formula
from .common import cast

_KEEPS_A_DTYPE = "stock computes in the dtype of the first operand"


def _is_a_float(number: float) -> bool:
    return isinstance(number, (float, torch.SymFloat))


def _fault(self: Tensor, other: float) -> str | None:
    is_whole = not self.is_floating_point() and not self.is_complex()
    if is_whole and _is_a_float(other):
        return "stock cannot take an integer tensor from a float"
    return None


@formula("rsub.Scalar", fault=_fault, only=DYNAMO)
def subtract_from_a_number(self: Tensor, other: float, alpha: float) -> Tensor:
    return torch.rsub(self.to(torch.get_default_dtype()), other, alpha=alpha)


def _bounds_fault(min: float | None, max: float | None) -> str | None:
    if min is not None and max is not None and _is_a_float(min) != _is_a_float(max):
        return "stock cannot take a whole number and a float for the two bounds"
    return None


@formula("clamp.default", "clip.default", fault=_bounds_fault, only=DYNAMO)
def clamp(self: Tensor, min: float, max: float) -> Tensor:
    return self.clamp(min=min).clamp(max=max)


def _power_fault(self: Tensor, exponent: Tensor) -> str | None:
    return _KEEPS_A_DTYPE if torch.result_type(self, exponent) != self.dtype else None


@formula("pow.Tensor_Tensor", fault=_power_fault, only=DYNAMO)
def power(self: Tensor, exponent: Tensor) -> Tensor:
    dtype = torch.result_type(self, exponent)
    return torch.pow(cast(self, dtype), cast(exponent, dtype))


def _quotient_fault(self: Tensor, other: Tensor | float) -> str | None:
    has_a_float = other.is_floating_point() if isinstance(other, Tensor) else _is_a_float(other)
    return _KEEPS_A_DTYPE if has_a_float and not self.is_floating_point() else None


@formula("floor_divide.default", "floor_divide.Scalar", fault=_quotient_fault, only=DYNAMO)
def floor_divide(self: Tensor, other: Tensor | float) -> Tensor:
    dtype = other.dtype if isinstance(other, Tensor) else torch.get_default_dtype()
    return torch.floor_divide(self.to(dtype), other)


def _integer_fault(self: Tensor) -> str | None:
    return None if self.is_floating_point() or self.is_complex() else "stock takes these integers for floats"


@formula("ceil.default", fault=_integer_fault, only=TORCHSCRIPT)
@formula("round.default", fault=_integer_fault, only=DYNAMO)
def rounded_integers(self: Tensor) -> Tensor:
    return self.clone()


def _stack_fault(tensors: list[Tensor]) -> str | None:
    return "stock does not promote these tensors" if len({each.dtype for each in tensors}) > 1 else None


def _declare_a_stack(name: str) -> None:
    @formula(f"{name}.default", fault=_stack_fault, only=TORCHSCRIPT)
    def stack(tensors: list[Tensor]) -> Tensor:
        dtype = functools.reduce(torch.promote_types, (each.dtype for each in tensors))
        return getattr(torch, name)([cast(each, dtype) for each in tensors])


_declare_a_stack("hstack")
_declare_a_stack("vstack")
