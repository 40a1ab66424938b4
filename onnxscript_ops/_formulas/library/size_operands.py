"""A dynamic size as an operand, as in `index % x.size(1)`. The dynamo exporter's translations want a plain number."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ..._core import aten
from ..._core.calls import Arguments
from ..._core.registry import DYNAMO
from ..formula import has_a_dynamic_size
from ..registry import formula, formula_for_calls
from .common import as_a_tensor, cast
from .sized_calls import scaled_attention

_FAULT = "stock takes only a constant for that number"
_EXACT_IN_FLOAT32 = 2**24
_BETWEEN_TENSORS = {
    "remainder.Scalar": torch.remainder,
    "bitwise_and.Scalar": torch.bitwise_and,
    "bitwise_or.Scalar": torch.bitwise_or,
    "bitwise_xor.Scalar": torch.bitwise_xor,
}


def _fault_for(*numbers: float) -> str | None:
    return _FAULT if has_a_dynamic_size(numbers) else None


def _other_fault(self: Tensor, other: float) -> str | None:
    """Stock takes a whole number beside floats."""
    if self.is_floating_point() and isinstance(other, torch.SymInt):
        return None
    return _fault_for(other)


def _declare(overload: str) -> None:
    @formula(overload, fault=_other_fault, only=DYNAMO)
    def with_a_tensor(self: Tensor, other: float) -> Tensor:
        return _BETWEEN_TENSORS[overload](self, as_a_tensor(other, self))


for _overload in _BETWEEN_TENSORS:
    _declare(_overload)


def _exponent_fault(self: Tensor, exponent: float) -> str | None:
    if self.dtype == torch.bool:
        return "stock does not promote a boolean base"
    return _fault_for(exponent)


@formula("pow.Tensor_Scalar", fault=_exponent_fault, only=DYNAMO)
def power(self: Tensor, exponent: float) -> Tensor:
    degree = as_a_tensor(exponent, self)
    return torch.pow(cast(self, degree.dtype), degree)


@formula("float_power.Tensor_Scalar", fault=lambda exponent: _fault_for(exponent), only=DYNAMO)
def float_power(self: Tensor, exponent: float) -> Tensor:
    return self.double() ** exponent


def _value_fault(value: float) -> str | None:
    return _fault_for(value)


@formula("scatter.value", fault=_value_fault, only=DYNAMO)
def scatter(self: Tensor, dim: int, index: Tensor, value: float) -> Tensor:
    filler = torch.scalar_tensor(value, dtype=self.dtype, device=self.device)
    return self.scatter(dim, index, filler.expand(index.shape))


@formula("addcmul.default", fault=_value_fault, only=DYNAMO)
def add_a_product(self: Tensor, tensor1: Tensor, tensor2: Tensor, value: float) -> Tensor:
    return self + tensor1 * tensor2 * value


@formula("addcdiv.default", fault=_value_fault, only=DYNAMO)
def add_a_quotient(self: Tensor, tensor1: Tensor, tensor2: Tensor, value: float) -> Tensor:
    return self + tensor1 / tensor2 * value


@formula("addmm.default", fault=lambda beta, alpha: _fault_for(beta, alpha), only=DYNAMO)
def add_a_matrix_product(self: Tensor, mat1: Tensor, mat2: Tensor, beta: float, alpha: float) -> Tensor:
    """A `beta` of 0 leaves `self` out, which may then hold anything."""
    weight = as_a_tensor(beta, self)
    return torch.where(weight == 0, 0, self * weight) + (mat1 @ mat2) * alpha


def _limits_fault(self: Tensor, min_val: float, max_val: float) -> str | None:
    if fault := _fault_for(min_val, max_val):
        return fault
    is_rounded = not self.is_floating_point() and max(abs(min_val), abs(max_val)) > _EXACT_IN_FLOAT32
    return "stock rounds the limits to float32" if is_rounded else None


@formula("hardtanh.default", fault=_limits_fault, only=DYNAMO)
def hardtanh(self: Tensor, min_val: float, max_val: float) -> Tensor:
    if not self.is_floating_point():
        return self.clamp(torch.sym_int(min_val), torch.sym_int(max_val))
    return self.clamp(min_val, max_val)


@formula_for_calls(functional.pad, is_needed=lambda arguments: aten.is_symbolic(arguments.get("value")))
def pad_with_a_number(input: Tensor, pad: Sequence[int], value: float, mode: str = "constant") -> Tensor:
    is_inside = functional.pad(torch.ones_like(input), pad, mode) > 0
    filler = torch.scalar_tensor(value, dtype=input.dtype, device=input.device)
    return torch.where(is_inside, functional.pad(input, pad, mode), filler)


def _has_a_dynamic_scale(arguments: Arguments) -> bool:
    return aten.is_symbolic(arguments.get("scale"))


formula_for_calls(functional.scaled_dot_product_attention, is_needed=_has_a_dynamic_scale)(scaled_attention)
