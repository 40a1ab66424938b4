"""The standard normal and the unit uniform, which are all that a sampler may ask for.

A sampler makes one draw for each call; one that needs several numbers for each element stacks them along a new
first axis. Seeds, independence and protection are decided later, on the finished file.

Each draw takes a `template`, a value whose shape it copies.
"""

from __future__ import annotations

from typing import Any

import torch

from ..._core.aten import torch_version
from ..._core.builder import Builder
from ..._core.export import NORMAL, UNIFORM
from ..._core.value import Int, Ints, Value
from .dtypes import draw_dtype

TEMPLATE_TYPE = torch.bool  # only the shape counts, so take the smallest
FLOAT32_STEPS = 2.0**24


def template_of_size(b: Builder, sizes: Ints) -> Value:
    items = b.items(sizes)
    shape = None
    if items is not None:
        shape = tuple(None if isinstance(size, Value) else size for size in items)
    return b.full(sizes, 0, TEMPLATE_TYPE).with_shape(shape)


def template_like(b: Builder, x: Value) -> Value:
    # Random*Like takes no bfloat16 before opset 22.
    if x.dtype not in (torch.bfloat16, None):
        return x
    return b.cast(x, torch.float32)


def stock_draw_fault(b: Builder, dtype: torch.dtype | None, generator: Any) -> str | None:
    """Why stock's single random node will not do, for reasons common to every distribution."""
    if dtype not in (torch.float32, torch.float64):
        return "ONNX Runtime draws only in float32 and float64"
    if generator is not None:
        return "a generator object cannot be exported"
    return None if b.export.will_finish else "the draw must keep itself apart from the others"


def sized_draw_fault(b: Builder, size: Ints, dtype: torch.dtype | None = None, generator: Any = None) -> str | None:
    if size == []:
        return "stock cannot draw a tensor of rank 0"
    return stock_draw_fault(b, draw_dtype(b, dtype), generator)


def like_draw_fault(b: Builder, self: Value, dtype: torch.dtype | None, generator: Any = None) -> str | None:
    """`stock_draw_fault`, for a draw in the shape of a tensor."""
    if self.dtype == torch.bfloat16:
        return "Random*Like takes no bfloat16"
    if dtype is None and self.dtype == torch.float64 and torch_version() < (2, 1):
        return "stock makes it float32"
    return stock_draw_fault(b, draw_dtype(b, dtype, self), generator)


def normal(b: Builder, template: Value, dtype: torch.dtype = torch.float32) -> Value:
    return b.draw(NORMAL, template, dtype)


def uniform(b: Builder, template: Value, dtype: torch.dtype = torch.float32) -> Value:
    """Uniform on [0, 1)."""
    return b.draw(UNIFORM, template, dtype)


def stacked_uniform(b: Builder, count: Int, template: Value) -> Value:
    """`count` float32 uniforms for each element, along a new first axis."""
    shape = None
    if template.shape is not None:
        static_count = None if isinstance(count, Value) else count
        shape = (static_count, *template.shape)
    return uniform(b, b.full(b.vector([count], b.shape(template)), 0, TEMPLATE_TYPE).with_shape(shape))


def refined(b: Builder, coarse: Value, fine: Value) -> Value:
    """One float64 uniform of 48 bits from two of float32, which is all that some runtimes can draw."""
    if b.widest_float == torch.float32:
        return coarse
    steps = b.floor(b.cast(coarse, torch.float64) * FLOAT32_STEPS)
    return (steps + b.cast(fine, torch.float64)) / FLOAT32_STEPS


def wide_uniform(b: Builder, template: Value) -> Value:
    both = stacked_uniform(b, 2, template)
    return refined(b, b.gather(both, 0), b.gather(both, 1))


def above_zero(b: Builder, share: Value) -> Value:
    """A uniform draw whose logarithm is finite."""
    return b.maximum(share, torch.finfo(share.dtype or torch.float32).eps / 4)


def waiting_time(b: Builder, share: Value) -> Value:
    """An exponential draw from a uniform one."""
    return -b.log(above_zero(b, share))
