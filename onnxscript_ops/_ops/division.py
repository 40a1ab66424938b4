"""Division that rounds, of tensors and of sizes. ONNX's Div rounds integers toward zero."""

from __future__ import annotations

import torch

from .._core.aten import torch_version
from .._core.builder import Builder, work_dtype
from .._core.registry import DYNAMO, TORCHSCRIPT, lowers
from .._core.value import Operand, Value
from .promotion import result_dtype

_TOWARD_ZERO = "stock rounds a negative quotient toward zero"
_DIVIDENDS_DTYPE = "stock gives the quotient the dtype of the dividend"
_FROM_A_ROUNDED_QUOTIENT = "stock rounds the quotient first, so that 3 // 0.1 is 30 and not 29"
_LONGEST_SHIFT = 62  # whose power of two is an int64


def _are_nonnegative(b: Builder, *operands: Operand) -> bool:
    return all(b.is_nonnegative(each) if isinstance(each, Value) else each >= 0 for each in operands)


def _floored(b: Builder, x: Operand, y: Operand, dtype: torch.dtype) -> Value:
    """Division that rounds down, where ONNX's rounds whole numbers towards zero."""
    if not dtype.is_floating_point:
        dividend = b.cast(x, torch.int64)
        divisor = b.cast(y, torch.int64)
        return b.cast((dividend - dividend % divisor) // divisor, dtype)
    # From the exact remainder, as PyTorch does: 1 / 0.1 rounds up to 10, and 1 // 0.1 is 9.
    dividend = b.cast(x, work_dtype(dtype))
    divisor = b.cast(y, work_dtype(dtype))
    rest = b.op("Mod", dividend, divisor, fmod=1)
    whole = b.floor((dividend - rest) / divisor + 0.5) - b.cast_like(_have_other_signs(rest, divisor), rest)
    return b.cast(b.where(b.op("Abs", divisor) > 0.0, whole, dividend / divisor), dtype)


def _have_other_signs(rest: Value, divisor: Value) -> Value:
    return ((rest < 0.0) & (divisor > 0.0)) | ((rest > 0.0) & (divisor < 0.0))


def _is_pythons_float(b: Builder) -> bool:
    """Whether the result is. In a trace, that is a float64 tensor without axes."""
    result = b.results[0]
    return result.dtype == torch.float64 and result.rank == 0


def _float_remainder_fault(b: Builder) -> str | None:
    return None if b.results[0].dtype == torch.int64 else "stock takes only integers"


def _exact_remainder_fault(b: Builder) -> str | None:
    return _FROM_A_ROUNDED_QUOTIENT if _is_pythons_float(b) else None


@lowers("remainder.Tensor", "remainder.Scalar", fault=_exact_remainder_fault, only=TORCHSCRIPT)
def remainder(b: Builder, self: Operand, other: Operand) -> Value:
    """It has the divisor's sign."""
    is_wide = any(isinstance(each, Value) and each.dtype == torch.float64 for each in (self, other))
    dtype = torch.float64 if is_wide or _is_pythons_float(b) else torch.float32
    divisor = b.cast(other, dtype)
    rest = b.op("Mod", b.cast(self, dtype), divisor, fmod=1)
    return b.where(_have_other_signs(rest, divisor), rest + divisor, rest)


@lowers("_operator::mod", fault=_float_remainder_fault, only=DYNAMO)
def remainder_of_numbers(b: Builder, a: Operand, b_: Operand) -> Value:
    """The exporter declares Python's floats as float32."""
    return b.cast(remainder(b, a, b_), torch.float32)


def _numbers_fault(b: Builder, a: Operand, b_: Operand) -> str | None:
    if b.results[0].dtype != torch.int64:
        return "stock divides floats as integers"
    return None if _are_nonnegative(b, a, b_) else _TOWARD_ZERO


@lowers("floordiv.float", fault=_numbers_fault, only=TORCHSCRIPT)
@lowers("_operator::floordiv", fault=_numbers_fault, only=DYNAMO)
def floor_divide_numbers(b: Builder, a: Operand, b_: Operand) -> Value:
    return _floored(b, a, b_, b.results[0].dtype or torch.float32)


def _gets_a_wrong_dtype(b: Builder, dividend: Value) -> bool:
    """Stock's truncated quotient has the dividend's, or float32 for a whole number over a float."""
    own = dividend.dtype
    result = b.results[0].dtype
    if own is None or result is None:
        return False
    is_promoted_right = not own.is_floating_point and result == torch.float32
    return own != result and not is_promoted_right


def _tensors_fault(b: Builder, self: Value, other: Operand) -> str | None:
    """In a trace sizes are tensors too."""
    if _gets_a_wrong_dtype(b, self):
        return _DIVIDENDS_DTYPE
    if _is_pythons_float(b):
        return _FROM_A_ROUNDED_QUOTIENT
    is_unsigned = self.dtype == torch.uint8 and isinstance(other, Value) and other.dtype == torch.uint8
    if is_unsigned or _are_nonnegative(b, self, other):
        return None
    return _TOWARD_ZERO


@lowers("floor_divide", fault=_tensors_fault, only=TORCHSCRIPT)
def floor_divide(b: Builder, self: Value, other: Operand) -> Value:
    return _floored(b, self, other, result_dtype(b, self, other))


def _truncation_fault(b: Builder, self: Value, rounding_mode: str | None) -> str | None:
    if rounding_mode == "trunc" and (self.dtype == torch.bool or _gets_a_wrong_dtype(b, self)):
        return _DIVIDENDS_DTYPE
    return None


@lowers("div.Tensor_mode", "div.Scalar_mode", fault=_truncation_fault, only=TORCHSCRIPT)
def truncated_quotient(b: Builder, self: Value, other: Operand) -> Value:
    dtype = result_dtype(b, self, other)
    quotient = b.op("Div", b.cast(self, dtype), b.cast(other, dtype))
    return b.cast(b.cast(quotient, torch.int64), dtype)


def _whole_quotient_fault(b: Builder, rounding_mode: str | None) -> str | None:
    if rounding_mode and b.results[0].dtype in (torch.int32, torch.int64):
        return "stock divides in float32, which is exact only up to 2**24"
    return None


@lowers("div.Tensor_mode", "div.Scalar_mode", fault=_whole_quotient_fault, only=DYNAMO)
def whole_quotient(b: Builder, self: Value, other: Operand, rounding_mode: str) -> Value:
    if rounding_mode == "floor":
        return floor_divide(b, self, other)
    return truncated_quotient(b, self, other)


def _shift_fault(b: Builder, self: Value) -> str | None:
    if torch_version() >= (2, 14) or self.dtype == torch.uint8 or _are_nonnegative(b, self):
        return None
    return _TOWARD_ZERO


@lowers("__rshift__.Scalar", "__rshift__.Tensor", fault=_shift_fault, only=TORCHSCRIPT)
@lowers("bitwise_right_shift.Tensor_Scalar", "bitwise_right_shift.Tensor", fault=_shift_fault, only=TORCHSCRIPT)
def shift_right(b: Builder, self: Value, other: Operand) -> Value:
    return b.cast(shifted_right(b, self, other), result_dtype(b, self, other))


def shifted_right(b: Builder, whole: Operand, places: Operand) -> Value:
    number = b.cast(whole, torch.int64)
    count = b.cast(places, torch.int64)
    shifted = _floored(b, number, power_of_two(b, b.minimum(count, _LONGEST_SHIFT)), torch.int64)
    sign = b.cast(number < 0, torch.int64) * -1
    return b.where(count > _LONGEST_SHIFT, sign, shifted)


def power_of_two(b: Builder, exponent: Value) -> Value:
    """It fails at run time where an int64 cannot hold that."""
    powers = b.const([2**each for each in range(_LONGEST_SHIFT + 1)])
    return b.gather(powers, exponent)
