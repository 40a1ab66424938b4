"""Python's `float`, `round`, `math.sqrt` and bit operations of a dynamic size, as torch.export records them."""

from __future__ import annotations

import torch

from .._core.builder import Builder
from .._core.registry import DYNAMO, lowers
from .._core.value import Operand, Value
from .division import power_of_two, shifted_right

_LARGEST = torch.iinfo(torch.int64).max


@lowers("torch::sym_float", only=DYNAMO)
def as_float(b: Builder, a: Value) -> Value:
    """The exporter declares Python's floats as float32."""
    return b.op("Cast", a, to=torch.float32)


@lowers("torch::_sym_sqrt", only=DYNAMO)
def square_root(b: Builder, a: Value) -> Value:
    return b.sqrt(as_float(b, a))


@lowers("builtins::round", only=DYNAMO)
def rounded(b: Builder, a: Value, b_: int | None) -> Value:
    """ONNX rounds a half to the even side, as Python does."""
    if b_ is not None:
        raise b.refuse("it rounds a size to some digits", "Multiply it by a power of ten first")
    number = a if a.dtype == torch.float64 else as_float(b, a)
    return b.op("Cast", b.op("Round", number), to=torch.int64)


def _constant_fault(b: Builder, a: Operand, b_: Operand) -> str | None:
    has_a_constant = type(a) is int or type(b_) is int
    return "stock takes no constant" if has_a_constant else None


@lowers("_operator::lshift", fault=_constant_fault, only=DYNAMO)
def shift_number_left(b: Builder, a: Operand, b_: Operand) -> Value:
    return b.cast(a, torch.int64) * power_of_two(b, b.cast(b_, torch.int64))


@lowers("_operator::rshift", fault=_constant_fault, only=DYNAMO)
def shift_number_right(b: Builder, a: Operand, b_: Operand) -> Value:
    return shifted_right(b, a, b_)


@lowers("_operator::and_", fault=_constant_fault, only=DYNAMO)
def common_bits(b: Builder, a: Operand, b_: Operand) -> Value:
    return b.op("BitwiseAnd", b.cast(a, torch.int64), b.cast(b_, torch.int64))


@lowers("_operator::or_", fault=_constant_fault, only=DYNAMO)
def all_bits(b: Builder, a: Operand, b_: Operand) -> Value:
    return b.op("BitwiseOr", b.cast(a, torch.int64), b.cast(b_, torch.int64))


def _huge_bound_fault(b: Builder, b_: Operand) -> str | None:
    """torch.export asserts that `27 * count` is at most 27 times the largest int64."""
    is_huge = type(b_) is int and b_ > _LARGEST
    return "stock takes no bound beyond int64" if is_huge else None


@lowers("_operator::le", fault=_huge_bound_fault, only=DYNAMO)
def at_most(b: Builder, a: Value, b_: Operand) -> Value:
    return b.op("LessOrEqual", a, _LARGEST)
