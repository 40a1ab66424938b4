"""Shifts of bits. Each exporter is right only for some of their spellings and dtypes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Union

import torch
from torch import Tensor

from ..._core import aten
from ..._core.registry import DYNAMO, TORCHSCRIPT
from ..registry import formula
from .common import cast

_Operand = Union[Tensor, int]
_Shift = Callable[[Tensor, Tensor], Tensor]


def _missing() -> str:
    return "stock has no translation for this spelling"


def _result_dtype(self: _Operand, other: _Operand) -> torch.dtype:
    """A dynamic size is promoted as any int."""
    first, second = (each if isinstance(each, Tensor) else 1 for each in (self, other))
    return torch.result_type(first, second)


def _fault_in_a_trace(self: _Operand, other: _Operand) -> str | None:
    if not isinstance(self, Tensor) or self.dtype != _result_dtype(self, other):
        return "stock computes in the dtype of the first operand"
    return None


def _fault_on_dynamo(self: _Operand, other: _Operand) -> str | None:
    if aten.is_symbolic(self) or aten.is_symbolic(other):
        return "stock takes only a constant for that number"
    if _result_dtype(self, other) == torch.uint8:
        return "stock takes these integers for signed ones"
    if len({each.dtype for each in (self, other) if isinstance(each, Tensor)}) > 1:
        return "stock does not promote these tensors"
    return None


def _shifted(shift: _Shift, self: _Operand, other: _Operand) -> Tensor:
    dtype = _result_dtype(self, other)
    signed = torch.int32 if dtype == torch.uint8 else dtype
    device = next(each.device for each in (self, other) if isinstance(each, Tensor))

    def as_signed(operand: _Operand) -> Tensor:
        if isinstance(operand, Tensor):
            return cast(operand, signed)
        return torch.scalar_tensor(operand, dtype=signed, device=device)

    return cast(shift(as_signed(self), as_signed(other)), dtype)


def _declare(function: str, operator: str, shift: _Shift) -> None:
    def shifted(self: _Operand, other: _Operand) -> Tensor:
        return _shifted(shift, self, other)

    def shifted_in_place(self: Tensor, other: _Operand) -> Tensor:
        return self.copy_(_shifted(shift, self, other))

    formula(function, f"__{operator}__", fault=_fault_in_a_trace, only=TORCHSCRIPT)(shifted)
    formula(function, f"__{operator}__.Scalar", fault=_fault_on_dynamo, only=DYNAMO)(shifted)
    formula(f"__{operator}__.Tensor", fault=_missing, only=DYNAMO)(shifted)
    formula(f"__i{operator}__", fault=_missing, only=TORCHSCRIPT)(shifted_in_place)
    formula(f"__i{operator}__.Scalar", fault=_fault_on_dynamo, only=DYNAMO)(shifted_in_place)
    formula(f"__i{operator}__.Tensor", fault=_missing, only=DYNAMO)(shifted_in_place)


_declare("bitwise_left_shift", "lshift", torch.bitwise_left_shift)
_declare("bitwise_right_shift", "rshift", torch.bitwise_right_shift)
