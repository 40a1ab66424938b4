"""arange in the dtypes that ONNX's Range lacks."""

from __future__ import annotations

import torch

from .._core.builder import Builder
from .._core.registry import lowers
from .._core.value import Operand, Value

_WIDER = {
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.uint8: torch.int64,
    torch.int8: torch.int64,
}


def _fault(b: Builder, dtype: torch.dtype | None) -> str | None:
    return "ONNX's Range takes neither 16-bit floats nor bytes" if dtype in _WIDER else None


@lowers("arange", "arange.start", "arange.start_step", fault=_fault)
def arange(b: Builder, end: Operand, dtype: torch.dtype | None, start: Operand = 0, step: Operand = 1) -> Value:
    dtype = dtype or b.results[0].dtype
    if dtype is None:
        raise b.refuse("the exporter has lost its dtype", "Pass dtype=")
    return b.cast(b.op("Range", *(b.cast(each, _WIDER.get(dtype, dtype)) for each in (start, end, step))), dtype)
