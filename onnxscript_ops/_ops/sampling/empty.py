"""The blank tensors that in-place draws fill."""

from __future__ import annotations

import torch

from ..._core.aten import torch_version
from ..._core.builder import Builder, work_dtype
from ..._core.registry import lowers
from ..._core.value import Ints, Value
from .dtypes import draw_dtype


def _fault(b: Builder, dtype: torch.dtype | None, self: Value | None = None) -> str | None:
    own = self.dtype if self else None
    if (dtype or own) == torch.bfloat16:
        return "ONNX Runtime cannot make a bfloat16 tensor of a given shape"
    forgets_dtype = b.name == "aten::empty_like" and torch_version() < (2, 1) and dtype is None
    if forgets_dtype and own not in (None, torch.float32):
        return "stock makes it float32"
    return None


@lowers("empty.memory_format", "empty_like", "new_empty", fault=_fault)
def empty(b: Builder, dtype: torch.dtype | None, self: Value | None = None, size: Ints | None = None) -> Value:
    dtype = draw_dtype(b, dtype, self)
    sizes = b.shape(self) if size is None and self else size
    return b.cast(b.full(sizes or [], 0, work_dtype(dtype)), dtype)
