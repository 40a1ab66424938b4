"""The dtype of a draw, and rounding into it without leaving the distribution's support."""

from __future__ import annotations

import math

import torch

from ..._core.builder import Builder
from ..._core.value import ONNX_TYPES, Value, dtype_of


def draw_dtype(b: Builder, dtype: torch.dtype | None, like: Value | None = None) -> torch.dtype:
    """The dtype that eager gives: the one asked for, else that of `like`, else the default."""
    dtype = dtype or dtype_of(like) or b.results[0].dtype
    if dtype is None and like:
        raise b.refuse("the exporter has lost the dtype of its input", "Cast the input with .to(dtype) first")
    dtype = dtype or torch.get_default_dtype()
    if dtype.is_complex or dtype not in ONNX_TYPES:
        raise b.refuse(f"ONNX has no {dtype} draws", "Draw real float32 tensors and convert them")
    return dtype


def significant_bits(dtype: torch.dtype) -> int:
    return round(1 - math.log2(torch.finfo(dtype).eps))


def finite(b: Builder, x: Value, dtype: torch.dtype, positive: bool = False) -> Value:
    """Cast so that an edge draw becomes neither infinite nor, if `positive`, zero."""
    if not dtype.is_floating_point:
        return b.cast(x, dtype)
    limits = torch.finfo(dtype)
    # float16 draws reach its subnormal numbers often enough to matter.
    if dtype == torch.float16:
        smallest = limits.tiny * limits.eps
    else:
        smallest = limits.tiny
    if torch.finfo(x.dtype or dtype).max < limits.max:  # a runtime without float64
        return b.cast(finite(b, x, torch.float32, positive), dtype)
    lowest = smallest if positive else limits.min
    return b.cast(b.clamp(x, lowest, limits.max), dtype)
