"""`as_strided` reads a tensor's memory. A file has only its elements, whose order differs from that for some views."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ..._core.aten import without_function_modes
from ..._core.errors import UnsupportedError
from ..private_torch import typical_value
from ..registry import formula


@dataclass(frozen=True)
class _Layout:
    sizes: list[int]
    strides: list[int]
    offset: int

    @property
    def axes_in_memory(self) -> list[int]:
        """From the slowest."""
        return sorted(range(len(self.sizes)), key=lambda axis: -self.strides[axis])

    def is_read_alike(self, order: list[int], storage_offset: int | None) -> bool:
        """Whether a file that has the axes in this order finds each element where PyTorch does."""
        # PyTorch counts a given offset from the start of the memory, and a file from the tensor's first element.
        if storage_offset is not None and self.offset:
            return False
        if 0 in self.sizes:
            return True
        packed_stride = 1
        for axis in reversed(order):
            if self.sizes[axis] > 1 and self.strides[axis] != packed_stride:
                return False
            packed_stride *= self.sizes[axis]
        return True


def _layout_of(tensor: Tensor) -> _Layout:
    with without_function_modes():
        sizes = torch.ops.aten.sym_size.default(tensor)  # which, unlike `shape`, a trace leaves plain numbers
        strides = tensor.stride()
        offset = tensor.storage_offset()
    return _Layout(list(map(typical_value, sizes)), list(map(typical_value, strides)), typical_value(offset))


def _fault(self: Tensor, storage_offset: int | None) -> str | None:
    is_right = _layout_of(self).is_read_alike(list(range(self.dim())), storage_offset)
    return None if is_right else "stock takes every tensor for contiguous"


@formula("as_strided", fault=_fault)
def as_strided(self: Tensor, size: list[int], stride: list[int], storage_offset: int | None) -> Tensor:
    layout = _layout_of(self)
    if not layout.is_read_alike(layout.axes_in_memory, storage_offset):
        raise UnsupportedError(
            "aten::as_strided cannot be exported: its input is a slice or is expanded, and a file lacks the memory "
            "behind that. First call .clone(memory_format=torch.contiguous_format), and use the clone's strides."
        )
    return self.permute(layout.axes_in_memory).as_strided(size, stride, storage_offset)
