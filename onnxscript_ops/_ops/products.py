"""Matrix products that add to a tensor, which with beta=0 is often uninitialized."""

from __future__ import annotations

from .._core.builder import Builder, work_dtype
from .._core.registry import lowers
from .._core.value import Operand, Value


def _fault(b: Builder, beta: Operand) -> str | None:
    return "stock multiplies by a beta of 0, which keeps NaN" if beta == 0 else None


@lowers("baddbmm", fault=_fault)
def baddbmm(b: Builder, self: Value, batch1: Value, batch2: Value, beta: Operand, alpha: Operand) -> Value:
    dtype = batch1.dtype or work_dtype(None)
    product = b.op("MatMul", batch1, batch2) * b.cast_operand(alpha, dtype)
    if beta == 0:
        return product
    return product + self * b.cast_operand(beta, dtype)
