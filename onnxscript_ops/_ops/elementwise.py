"""Elementwise operators that an exporter lacks, or has for some dtypes only."""

from __future__ import annotations

import math

import torch

from .._core.builder import Builder, work_dtype
from .._core.registry import TORCHSCRIPT, lowers
from .._core.value import Int, Operand, Value
from .promotion import known_dtype, result_dtype

_BITWISE_FROM = 18
_REAL_FUNCTIONS = {
    name.lower(): name
    for name in "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Log Sigmoid Sin Sinh Sqrt Tan Tanh".split()
}


def _integer_fault(b: Builder, self: Value) -> str | None:
    if self.dtype and not self.dtype.is_floating_point:
        return "stock applies it to integers"
    return None


@lowers(*_REAL_FUNCTIONS, fault=_integer_fault, only=TORCHSCRIPT)
def real_function(b: Builder, self: Value) -> Value:
    x = b.cast(self, result_dtype(b, self, is_float=True))
    return b.op(_REAL_FUNCTIONS[b.name.removeprefix("aten::").rstrip("_")], x)


def _logarithm_fault(b: Builder, self: Value) -> str | None:
    if self.dtype == torch.float64:
        return "stock rounds the base's logarithm to float32"
    if b.exporter != TORCHSCRIPT:
        return None
    return _integer_fault(b, self)


@lowers("log2", "log10", fault=_logarithm_fault)
def logarithm(b: Builder, self: Value) -> Value:
    base = 2 if b.name.startswith("aten::log2") else 10
    x = b.cast(self, result_dtype(b, self, is_float=True))
    return b.log(x) / math.log(base)


@lowers("log1p", fault=_integer_fault, only=TORCHSCRIPT)
def log1p(b: Builder, self: Value) -> Value:
    x = b.cast(self, result_dtype(b, self, is_float=True))
    return b.log(x + 1.0)


@lowers("logsumexp", fault=_integer_fault, only=TORCHSCRIPT)
def log_sum_exp(b: Builder, self: Value, dim: list[int], keepdim: bool) -> Value:
    x = b.cast(self, result_dtype(b, self, is_float=True))
    return b.reduce("LogSumExp", x, dim, keepdim)


@lowers("bitwise_not", only=TORCHSCRIPT)
def bitwise_not(b: Builder, self: Value) -> Value:
    """By arithmetic, which every opset has."""
    dtype = known_dtype(b, self)
    if dtype == torch.bool:
        return ~self
    all_ones = 255 if dtype == torch.uint8 else -1
    return b.cast(all_ones - b.cast(self, torch.int64), dtype)


@lowers(
    *(f"bitwise_{name}.{other}" for name in ("and", "or", "xor") for other in ("Tensor", "Scalar")),
    *(f"__{name}__.{other}" for name in ("and", "or", "xor") for other in ("Tensor", "Scalar")),
    only=TORCHSCRIPT,
)
def bitwise(b: Builder, self: Value, other: Operand) -> Value:
    dtype = result_dtype(b, self, other)
    name = b.name.rstrip("_").rpartition("_")[2].capitalize()
    if dtype != torch.bool and b.opset < _BITWISE_FROM:
        raise b.refuse("ONNX has it for integers only from opset 18", "Use opset_version=18 or higher")
    op_type = name if dtype == torch.bool else f"Bitwise{name}"
    return b.op(op_type, b.cast(self, dtype), b.cast(other, dtype))


@lowers("isnan", fault=_integer_fault, only=TORCHSCRIPT)
def is_nan(b: Builder, self: Value) -> Value:
    return b.op("IsNaN", b.cast(self, torch.float32))


@lowers("copy", only=TORCHSCRIPT)
def copy(b: Builder, self: Value, src: Value) -> Value:
    return b.expand(b.cast_like(src, self), b.shape(self))


@lowers("l1_loss", only=TORCHSCRIPT)
def l1_loss(b: Builder, self: Value, target: Value, reduction: Int) -> Value:
    dtype = torch.promote_types(known_dtype(b, self), known_dtype(b, target))
    errors = b.op("Abs", b.cast(self, work_dtype(dtype)) - b.cast(target, work_dtype(dtype)))
    if isinstance(reduction, Value):
        raise b.refuse("its reduction is chosen at run time", "Pass a constant")
    if reduction:
        kind = "Mean" if reduction == 1 else "Sum"
        errors = b.reduce(kind, errors, None)
    return b.cast(errors, dtype)
