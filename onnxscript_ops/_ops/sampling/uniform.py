"""rand, rand_like and uniform_, which never reach their upper bound."""

from __future__ import annotations

import torch

from ..._core.builder import Builder, work_dtype
from ..._core.registry import always, samples
from ..._core.value import Ints, Operand, Value
from . import primitives
from .dtypes import draw_dtype, significant_bits

_SAME_WIDTH_INTEGERS = {16: torch.int16, 32: torch.int32, 64: torch.int64}


@samples("rand", "rand.generator", fault=primitives.sized_draw_fault)
def rand(b: Builder, size: Ints, dtype: torch.dtype | None = None) -> Value:
    return _unit(b, primitives.template_of_size(b, size), draw_dtype(b, dtype))


@samples("rand_like", "rand_like.generator", fault=primitives.like_draw_fault)
def rand_like(b: Builder, self: Value, dtype: torch.dtype | None = None) -> Value:
    return _unit(b, primitives.template_like(b, self), draw_dtype(b, dtype, self))


def _unit(b: Builder, template: Value, dtype: torch.dtype) -> Value:
    draw = primitives.uniform(b, template, work_dtype(dtype))
    if draw.dtype == dtype:
        return draw
    # Round down: a cast would round the largest draws up to 1.
    steps = 2.0 ** significant_bits(dtype)
    return b.cast(b.floor(draw * steps) / steps, dtype)


@samples("uniform", "uniform_", fault=always("stock can reach the upper bound"))
def uniform(b: Builder, self: Value, from_: Operand, to: Operand) -> Value:
    dtype = draw_dtype(b, None, self)
    work = work_dtype(dtype)
    low = b.cast_operand(from_, work)
    high = b.cast_operand(to, work)
    draw = primitives.uniform(b, primitives.template_like(b, self), work) * (high - low) + low
    if isinstance(high, Value):
        # Every number this close to the bound may round to it.
        edge = high - b.op("Abs", high) * (torch.finfo(dtype).eps / 2)
        return b.cast(b.where(draw < edge, draw, low), dtype)
    return b.cast(b.maximum(b.minimum(draw, _just_below(high, dtype)), low), dtype)


def _just_below(bound: float, dtype: torch.dtype) -> float:
    """The number before `bound` once that is rounded to `dtype`."""
    rounded = torch.tensor([bound], dtype=dtype, device="cpu")
    if rounded.item() == 0:
        return -torch.finfo(dtype).tiny
    pattern = rounded.view(_SAME_WIDTH_INTEGERS[torch.finfo(dtype).bits])
    step = 1 if bound > 0 else -1
    return (pattern - step).view(dtype).item()
