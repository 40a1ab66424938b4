"""randn, randn_like, normal and normal_."""

from __future__ import annotations

from typing import Any

import torch

from ..._core.builder import Builder, work_dtype
from ..._core.registry import always, samples
from ..._core.value import Ints, Operand, Value
from . import primitives
from .dtypes import draw_dtype


@samples("randn", "randn.generator", fault=primitives.sized_draw_fault)
def randn(b: Builder, size: Ints, dtype: torch.dtype | None = None) -> Value:
    return _draw(b, primitives.template_of_size(b, size), draw_dtype(b, dtype))


@samples("randn_like", "randn_like.generator", fault=primitives.like_draw_fault)
def randn_like(b: Builder, self: Value, dtype: torch.dtype | None = None) -> Value:
    return _draw(b, primitives.template_like(b, self), draw_dtype(b, dtype, self))


_NORMAL_FAULT = always("stock mistakes the dtype, or shares one draw between elements")


@samples("normal_", "normal_functional", fault=_NORMAL_FAULT)
def normal_like(b: Builder, self: Value, mean: Operand, std: Operand) -> Value:
    return _draw(b, primitives.template_like(b, self), draw_dtype(b, None, self), mean, std)


@samples("normal.float_float", fault=_NORMAL_FAULT)
def normal_of_size(b: Builder, mean: Operand, std: Operand, size: Ints, dtype: torch.dtype | None = None) -> Value:
    return _draw(b, primitives.template_of_size(b, size), draw_dtype(b, dtype), mean, std)


def _broadcast_fault(b: Builder, mean: Operand, std: Operand, generator: Any = None) -> str | None:
    """Stock draws in the shape and dtype of `mean`, which is right when `std` adds nothing to either."""
    if isinstance(mean, Value) and mean.rank:
        fits = not isinstance(std, Value) or std.rank == 0 or (mean.is_static and std.shape == mean.shape)
        same_type = not isinstance(std, Value) or std.dtype == mean.dtype
        if fits and same_type:
            return primitives.stock_draw_fault(b, mean.dtype, generator)
    return _NORMAL_FAULT(b)


@samples("normal.Tensor_Tensor", "normal.Tensor_float", "normal.float_Tensor", fault=_broadcast_fault)
def normal_broadcast(b: Builder, mean: Operand, std: Operand) -> Value:
    tensors = [x for x in (mean, std) if isinstance(x, Value)]
    # TorchScript passes numbers as tensors of rank 0, which must not decide the dtype.
    shaped = [x for x in tensors if x.rank != 0] or [x for x in tensors if b.producer(x) != "Constant"] or tensors
    dtype = draw_dtype(b, b.results[0].dtype, shaped[0])
    if len(shaped) == 1:
        template = shaped[0]
    else:
        template = b.expand(b.cast(shaped[0], work_dtype(dtype)), b.shape(shaped[1]))
    return _draw(b, primitives.template_like(b, template), dtype, mean, std)


def _draw(b: Builder, template: Value, dtype: torch.dtype, mean: Operand = 0.0, std: Operand = 1.0) -> Value:
    work = work_dtype(dtype)
    return b.cast(primitives.normal(b, template, work) * b.cast_operand(std, work) + b.cast_operand(mean, work), dtype)
