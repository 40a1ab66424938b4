"""`arange` and `linspace` in the dtypes that ONNX's Range lacks, or that the exporter loses."""

from __future__ import annotations

import torch

from .._core.builder import Builder, work_dtype
from .._core.registry import DYNAMO, TORCHSCRIPT, Harmless, lowers
from .._core.value import HALF_TYPES, Int, Operand, Value

_WIDER = {
    **dict.fromkeys(HALF_TYPES, torch.float32),
    **dict.fromkeys((torch.uint8, torch.int8, torch.int16, torch.int32), torch.int64),
}


def _fault(b: Builder, end: Operand, dtype: torch.dtype | None, start: Operand = 0, step: Operand = 1) -> str | None:
    bounds = start, end, step
    mixes_types = isinstance(end, Value) and any(isinstance(each, float) for each in bounds)
    mixes_types |= len({each.dtype for each in bounds if isinstance(each, Value)}) > 1
    if b.exporter == DYNAMO and dtype is None and mixes_types:
        return "stock gives whole numbers for a float range up to a size"
    if dtype in (torch.int16, torch.int32):
        return "the constant folder turns the range into int64" if b.exporter == TORCHSCRIPT else None
    if dtype not in _WIDER:
        return None
    return Harmless("ONNX's Range takes neither 16-bit floats nor bytes")


@lowers("arange", "arange.start", "arange.start_step", fault=_fault)
def arange(b: Builder, end: Operand, dtype: torch.dtype | None, start: Operand = 0, step: Operand = 1) -> Value:
    dtype = dtype or b.results[0].dtype
    if dtype is None:
        raise b.refuse("the exporter has lost its dtype", "Pass dtype=")
    return b.cast(b.op("Range", *(b.cast(each, _WIDER.get(dtype, dtype)) for each in (start, end, step))), dtype)


def _linspace_fault(b: Builder, steps: Int, dtype: torch.dtype | None) -> str | None:
    if isinstance(steps, Value) or steps == 1:
        return "stock gives NaN for a single step"
    return None if (dtype or b.results[0].dtype) in (None, torch.float32) else "stock ignores the dtype"


@lowers("linspace", fault=_linspace_fault, only=TORCHSCRIPT)
def linspace(b: Builder, start: Operand, end: Operand, steps: Int, dtype: torch.dtype | None) -> Value:
    """PyTorch counts the second half back from the end, which shows once it is cut to whole numbers."""
    dtype = dtype or b.results[0].dtype or torch.float32
    work = work_dtype(dtype) if dtype.is_floating_point else b.widest_float
    ends_in = work if dtype.is_floating_point else torch.int64
    first = b.cast(b.cast(start, ends_in), work)
    last = b.cast(b.cast(end, ends_in), work)
    gaps = b.cast(b.maximum(steps - 1, 1), work)
    step = (last - first) / gaps
    places = b.cast(b.arange(steps), work)
    is_in_the_first_half = places * 2.0 < gaps
    return b.cast(b.where(is_in_the_first_half, first + step * places, last - step * (gaps - places)), dtype)
