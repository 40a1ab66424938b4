"""A dynamic size as an operand, as in `index % x.size(1)`. The dynamo exporter's translations want a plain number."""

from __future__ import annotations

import torch
from torch import Tensor

from ..._core import aten
from ..._core.registry import DYNAMO
from ..registry import formula
from .common import cast

_FAULT = "stock takes only a constant for that number"
_ON_WHOLE_NUMBERS = {
    "remainder.Scalar": torch.remainder,
    "bitwise_and.Scalar": torch.bitwise_and,
    "bitwise_or.Scalar": torch.bitwise_or,
    "bitwise_xor.Scalar": torch.bitwise_xor,
}


def _as_tensor(number: float, beside: Tensor) -> Tensor:
    """In the dtype that the two are computed in."""
    literal = 1.0 if isinstance(number, (float, torch.SymFloat)) else 1
    dtype = torch.result_type(beside, literal)
    return torch.scalar_tensor(number, dtype=dtype, device=beside.device)


def _whole_number_fault(self: Tensor, other: float) -> str | None:
    return _FAULT if aten.is_symbolic(other) and not self.is_floating_point() else None


def _declare(overload: str) -> None:
    @formula(overload, fault=_whole_number_fault, only=DYNAMO)
    def with_a_tensor(self: Tensor, other: float) -> Tensor:
        return _ON_WHOLE_NUMBERS[overload](self, _as_tensor(other, self))


for _overload in _ON_WHOLE_NUMBERS:
    _declare(_overload)


def _exponent_fault(self: Tensor, exponent: float) -> str | None:
    if self.dtype == torch.bool:
        return "stock does not promote a boolean base"
    return _FAULT if aten.is_symbolic(exponent) else None


@formula("pow.Tensor_Scalar", fault=_exponent_fault, only=DYNAMO)
def power(self: Tensor, exponent: float) -> Tensor:
    as_a_tensor = _as_tensor(exponent, self)
    return torch.pow(cast(self, as_a_tensor.dtype), as_a_tensor)


def _value_fault(value: float) -> str | None:
    return _FAULT if aten.is_symbolic(value) else None


@formula("scatter.value", fault=_value_fault, only=DYNAMO)
def scatter(self: Tensor, dim: int, index: Tensor, value: float) -> Tensor:
    filler = torch.scalar_tensor(value, dtype=self.dtype, device=self.device)
    return self.scatter(dim, index, filler.expand(index.shape))
