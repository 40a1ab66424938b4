"""Tensors that are filled with a number, whose dtype the TorchScript exporter gets wrong."""

from __future__ import annotations

import torch

from .._core.builder import Builder
from .._core.registry import TORCHSCRIPT, lowers
from .._core.value import Ints, Operand, Value

_PROMOTES = "stock promotes the tensor to the dtype of the number"


def _would_promote(number: Operand, dtype: torch.dtype | None) -> bool:
    """As a float would an integer. Stock casts a constant, but not a number that is computed."""
    if not isinstance(number, Value) or number.dtype is None or dtype is None:
        return False
    return not torch.can_cast(number.dtype, dtype)


def _implied_dtype(b: Builder, fill_value: Operand) -> torch.dtype | None:
    """Of a `full` that is given none. A script does not know its result, and gives floats their default."""
    if b.results[0].dtype is not None:
        return b.results[0].dtype
    if not isinstance(fill_value, Value):
        return torch.int64 if isinstance(fill_value, int) else None
    return torch.int64 if fill_value.dtype in (torch.int64, torch.bool) else None  # a script counts a truth as 1


def _full_fault(b: Builder, fill_value: Operand, dtype: torch.dtype | None) -> str | None:
    if dtype is None and _implied_dtype(b, fill_value) not in (None, torch.float32):
        return "stock gives float32 whatever the number"
    return _PROMOTES if _would_promote(fill_value, dtype) else None


@lowers("full", fault=_full_fault, only=TORCHSCRIPT)
def full(b: Builder, size: Ints, fill_value: Operand, dtype: torch.dtype | None) -> Value:
    dtype = dtype or _implied_dtype(b, fill_value) or torch.float32
    return b.expand(b.cast(fill_value, dtype), size)


def _new_full_fault(b: Builder, self: Value, fill_value: Operand, dtype: torch.dtype | None) -> str | None:
    return _PROMOTES if _would_promote(fill_value, dtype or self.dtype) else None


@lowers("new_full", fault=_new_full_fault, only=TORCHSCRIPT)
def new_full(b: Builder, self: Value, size: Ints, fill_value: Operand, dtype: torch.dtype | None) -> Value:
    return full(b, size, fill_value, dtype or self.dtype)


def _masked_fill_fault(b: Builder, self: Value, value: Operand) -> str | None:
    return _PROMOTES if _would_promote(value, self.dtype) else None


@lowers("masked_fill.Scalar", "masked_fill.Tensor", fault=_masked_fill_fault, only=TORCHSCRIPT)
def masked_fill(b: Builder, self: Value, mask: Value, value: Value) -> Value:
    return b.where(b.cast(mask, torch.bool), b.cast_like(value, self), self)
