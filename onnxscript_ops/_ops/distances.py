"""Distances and similarities between vectors."""

from __future__ import annotations

from typing import Any

from .._core.builder import Builder, work_dtype
from .._core.registry import DYNAMO, TORCHSCRIPT, always, lowers
from .._core.value import Int, Operand, Value
from .axes import constant_axis
from .norms.vector import norm_along
from .promotion import result_dtype


def _order(b: Builder, p: Operand) -> float:
    if isinstance(p, Value):
        raise b.refuse("its order is computed at run time", "Pass a constant `p`")
    return p


@lowers("pairwise_distance", fault=always("stock leaves out the absolute value, and misplaces eps"), only=TORCHSCRIPT)
def pairwise_distance(b: Builder, x1: Value, x2: Value, p: Operand, eps: Operand, keepdim: Any) -> Value:
    dtype = result_dtype(b, x1, x2, is_float=True)
    work = work_dtype(dtype)
    gap = b.cast(x1, work) - b.cast(x2, work) + b.cast_operand(eps, work)
    return b.cast(norm_along(b, gap, _order(b, p), [-1], bool(keepdim)), dtype)


def _cdist_fault(b: Builder, x1: Value, x2: Value, p: Operand) -> str | None:
    if p != 2:
        return "stock leaves out the absolute value"
    return None if x1.rank == x2.rank else "stock takes both inputs to have one rank"


@lowers("cdist", fault=_cdist_fault, only=TORCHSCRIPT)
@lowers("_cdist_forward", only=DYNAMO)
def cdist(b: Builder, x1: Value, x2: Value, p: Operand) -> Value:
    work = work_dtype(x1.dtype)
    gaps = b.unsqueeze(b.cast(x1, work), [-2]) - b.unsqueeze(b.cast(x2, work), [-3])
    return b.cast_like(norm_along(b, gaps, _order(b, p), [-1], keep=False), x1)


@lowers(
    "cosine_similarity", fault=always("stock returns float32, and bounds the product of the norms"), only=TORCHSCRIPT
)
def cosine_similarity(b: Builder, x1: Value, x2: Value, dim: Int, eps: Operand) -> Value:
    dtype = result_dtype(b, x1, x2, is_float=True)
    axis = constant_axis(b, dim)
    work = work_dtype(dtype)
    first = b.cast(x1, work)
    second = b.cast(x2, work)
    if not (x1.is_static and x1.shape == x2.shape):  # the norms are those of the broadcast vectors
        first = b.expand(first, b.shape(x2))
        second = b.expand(second, b.shape(x1))
    first, second = (
        each / b.maximum(norm_along(b, each, 2, [axis], keep=True), b.cast_operand(eps, work))
        for each in (first, second)
    )
    return b.cast(b.reduce("Sum", first * second, [axis]), dtype)
