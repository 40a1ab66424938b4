"""Products that add to a tensor, and the outer product."""

from __future__ import annotations

import functools

import torch

from .._core.builder import Builder, work_dtype
from .._core.registry import TORCHSCRIPT, lowers
from .._core.value import Operand, Value
from .promotion import known_dtype


def _fault(b: Builder, beta: Operand) -> str | None:
    """The tensor is then often uninitialized."""
    return "stock multiplies by a beta of 0, which keeps NaN" if beta == 0 else None


@lowers("baddbmm", fault=_fault)
def baddbmm(b: Builder, self: Value, batch1: Value, batch2: Value, beta: Operand, alpha: Operand) -> Value:
    return _added_product(b, self, batch1, batch2, beta, alpha)


def _broadcast_fault(b: Builder, self: Value, mat1: Value, mat2: Value) -> str | None:
    """The exporter makes one Gemm of `x + torch.mm(h, w)`, also where `h` is one row that serves a whole batch."""
    if self.shape is None or mat1.shape is None or mat2.shape is None:
        return None
    product_sizes = mat1.shape[0], mat2.shape[-1]
    for own, products in zip(reversed(self.shape), reversed(product_sizes)):
        if products == 1 and own != 1:
            return "stock's Gemm cannot broadcast its product"
    return None


@lowers("addmm", fault=_broadcast_fault, only=TORCHSCRIPT)
def addmm(b: Builder, self: Value, mat1: Value, mat2: Value, beta: Operand, alpha: Operand) -> Value:
    return _added_product(b, self, mat1, mat2, beta, alpha)


def _added_product(b: Builder, self: Value, left: Value, right: Value, beta: Operand, alpha: Operand) -> Value:
    dtype = left.dtype or work_dtype(None)
    product = b.op("MatMul", left, right) * b.cast_operand(alpha, dtype)
    if beta == 0:
        return product
    return product + self * b.cast_operand(beta, dtype)


def _outer_fault(b: Builder, self: Value, vec2: Value) -> str | None:
    if self.dtype and vec2.dtype and torch.promote_types(self.dtype, vec2.dtype) != self.dtype:
        return "stock computes in the dtype of the first vector"
    return None


@lowers("outer", fault=_outer_fault, only=TORCHSCRIPT)
def outer(b: Builder, self: Value, vec2: Value) -> Value:
    dtype = torch.promote_types(known_dtype(b, self), known_dtype(b, vec2))
    return b.unsqueeze(b.cast(self, dtype), [1]) * b.cast(vec2, dtype)


def _integers_fault(b: Builder, self: Value, tensor1: Value, tensor2: Value) -> str | None:
    are_integers = all(each.dtype and not each.dtype.is_floating_point for each in (self, tensor1, tensor2))
    return "stock makes floats of these integers" if are_integers else None


@lowers("addcmul", fault=_integers_fault, only=TORCHSCRIPT)
def addcmul(b: Builder, self: Value, tensor1: Value, tensor2: Value, value: Operand) -> Value:
    dtype = functools.reduce(torch.promote_types, (known_dtype(b, each) for each in (self, tensor1, tensor2)))
    product = b.cast(tensor1, dtype) * b.cast(tensor2, dtype)
    return b.cast(self, dtype) + product * b.cast(value, dtype)
