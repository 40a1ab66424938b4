"""Operands of different dtypes, as in `1.0 - attention_mask`, which an exporter fails to promote."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ..._core import aten, calls
from ..._core.registry import DYNAMO, TORCHSCRIPT
from ..registry import formula, formula_for_calls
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


def _quotient_fault(self: Tensor | float, other: Tensor | float) -> str | None:
    if not isinstance(self, Tensor):  # in a program that we have not captured
        return None
    has_a_float = other.is_floating_point() if isinstance(other, Tensor) else _is_a_float(other)
    return _KEEPS_A_DTYPE if has_a_float and not self.is_floating_point() else None


@formula("floor_divide.default", "floor_divide.Scalar", fault=_quotient_fault, only=DYNAMO)
def floor_divide(self: Tensor, other: Tensor | float) -> Tensor:
    dtype = other.dtype if isinstance(other, Tensor) else torch.get_default_dtype()
    return torch.floor_divide(self.to(dtype), other)


def _stack_fault(tensors: list[Tensor]) -> str | None:
    return "stock does not promote these tensors" if len({each.dtype for each in tensors}) > 1 else None


def _in_one_dtype(tensors: list[Tensor]) -> list[Tensor]:
    dtype = functools.reduce(torch.promote_types, (each.dtype for each in tensors))
    return [cast(each, dtype) for each in tensors]


def _declare_a_stack(name: str, only: str | None) -> None:
    @formula(f"{name}.default", fault=_stack_fault, only=only)
    def stack_up(tensors: list[Tensor]) -> Tensor:
        return getattr(torch, name)(_in_one_dtype(tensors))


_declare_a_stack("hstack", only=None)
_declare_a_stack("vstack", only=None)
_declare_a_stack("dstack", only=DYNAMO)
_declare_a_stack("column_stack", only=DYNAMO)


@formula("stack.default", fault=_stack_fault, only=DYNAMO)
def stack(tensors: list[Tensor], dim: int) -> Tensor:
    return torch.stack(_in_one_dtype(tensors), dim)


def _sums_narrow_integers(equation: str, tensors: list[Tensor]) -> bool:
    """PyTorch sums a lone operand as `sum` does, in int64."""
    lone, *others = tensors
    if others or lone.is_floating_point() or lone.is_complex() or lone.dtype == torch.int64:
        return False
    with aten.eager_mode():
        sample = torch.ones([2] * lone.dim(), dtype=lone.dtype)
        return torch.einsum(equation, sample).dtype == torch.int64


def _einsum_fault(equation: str, tensors: list[Tensor]) -> str | None:
    if _sums_narrow_integers(equation, tensors):
        return _KEEPS_A_DTYPE
    return _stack_fault(tensors)


@formula("einsum.default", fault=_einsum_fault)
def einsum(equation: str, tensors: list[Tensor]) -> Tensor:
    if len(tensors) == 1:
        return torch.einsum(equation, tensors[0].long())
    return torch.einsum(equation, _in_one_dtype(tensors))


def _truth_fault(self: Tensor) -> str | None:
    return _KEEPS_A_DTYPE if self.dtype == torch.bool else None


@formula("square.default", fault=_truth_fault)
def square_of_truths(self: Tensor) -> Tensor:
    return self.long()


@formula("rsqrt.default", fault=_truth_fault, only=TORCHSCRIPT)
def inverse_root_of_truths(self: Tensor) -> Tensor:
    return self.to(torch.get_default_dtype()).rsqrt()


def _range_fault(self: Tensor, other: float) -> str | None:
    is_narrow = self.dtype in (torch.uint8, torch.int8, torch.int16, torch.int32)
    if is_narrow and type(other) is int and _wrapped(other, self.dtype) != other:
        return "stock does not wrap that number around into the tensor's dtype, as PyTorch does"
    return None


def _wrapped(number: int, dtype: torch.dtype) -> int:
    limits = torch.iinfo(dtype)
    return (number - limits.min) % 2**limits.bits + limits.min


def _declare_a_comparison(name: str) -> None:
    @formula(f"{name}.Scalar", fault=_range_fault, only=TORCHSCRIPT)
    def compare(self: Tensor, other: int) -> Tensor:
        return getattr(torch, name)(self, _wrapped(other, self.dtype))


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _declare_a_comparison(_name)


def _fill_fault(self: Tensor, value: Tensor) -> str | None:
    return "stock does not cast that value" if value.dtype != self.dtype else None


@formula("index_fill.int_Tensor", fault=_fill_fault)
def index_fill(self: Tensor, dim: int, index: Tensor, value: Tensor) -> Tensor:
    return self.index_fill(dim, index, value.to(self.dtype))


def _has_bytes_for_truths(arguments: calls.Arguments) -> bool:
    condition = arguments.get("condition")
    return "other" in arguments and isinstance(condition, Tensor) and condition.dtype == torch.uint8


@formula_for_calls(torch.where, Tensor.where, is_needed=_has_bytes_for_truths)
def where(condition: Tensor, input: Tensor | float, other: Tensor | float) -> Tensor:
    """Eager mode still takes the masks of older code, and torch.export does not."""
    return torch.where(condition.bool(), input, other)


def _has_narrow_bags(arguments: calls.Arguments) -> bool:
    return any(getattr(arguments.get(name), "dtype", None) == torch.int32 for name in ("input", "offsets"))


@formula_for_calls(functional.embedding_bag, is_needed=_has_narrow_bags)
def embedding_bag(input: Tensor, weight: Tensor, offsets: Tensor | None = None, **options: object) -> Tensor:
    """The exporter takes only int64."""
    wide_offsets = None if offsets is None else offsets.long()
    return functional.embedding_bag(input.long(), weight, wide_offsets, **options)  # type: ignore[arg-type]


def _starts_at_a_tensor(arguments: calls.Arguments) -> bool:
    return isinstance(arguments.get("start"), Tensor)


@formula_for_calls(torch.narrow, Tensor.narrow, is_needed=_starts_at_a_tensor)
def narrow(input: Tensor, dim: int, start: Tensor, length: int) -> Tensor:
    """torch.export loses track of a number that this operator reads itself."""
    return input.narrow(dim, start.item(), length)  # type: ignore[arg-type]


def _empties_fault(tensors: Sequence[Tensor]) -> str | None:
    are_empty = all(each.dim() == 1 and not aten.is_symbolic(each.size(0)) and each.size(0) == 0 for each in tensors)
    return "stock fails where every tensor is an empty vector" if are_empty else None


@formula("cat.default", fault=_empties_fault)
def cat_of_empties(tensors: Sequence[Tensor]) -> Tensor:
    """The sum has the promoted dtype."""
    return functools.reduce(torch.add, tensors)
