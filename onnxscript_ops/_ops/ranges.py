"""arange in the dtypes that ONNX's Range lacks, or that the exporter loses."""

from __future__ import annotations

import torch

from .._core.builder import Builder
from .._core.registry import DYNAMO, TORCHSCRIPT, Harmless, lowers
from .._core.value import Operand, Value

_WIDER = {
    **dict.fromkeys((torch.float16, torch.bfloat16), torch.float32),
    **dict.fromkeys((torch.uint8, torch.int8, torch.int16, torch.int32), torch.int64),
}


def _fault(b: Builder, end: Operand, dtype: torch.dtype | None, start: Operand = 0, step: Operand = 1) -> str | None:
    bounds = start, end, step
    mixes_types = isinstance(end, Value) and any(isinstance(each, float) for each in bounds)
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
