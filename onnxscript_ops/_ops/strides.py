"""`as_strided` of a contiguous tensor, by strides that come from dynamic sizes."""

from __future__ import annotations

from .._core.builder import Builder
from .._core.registry import TORCHSCRIPT, lowers
from .._core.value import Int, Ints, Value


def _fault(b: Builder, stride: Ints, storage_offset: Int | None) -> str | None:
    steps = b.items(stride)
    is_constant = steps is not None and not any(isinstance(each, Value) for each in (*steps, storage_offset))
    return None if is_constant else "stock needs constant strides"


@lowers("as_strided", fault=_fault, only=TORCHSCRIPT)
def as_strided(b: Builder, self: Value, size: Ints, stride: Ints, storage_offset: Int | None) -> Value:
    lengths, steps = b.items(size), b.items(stride)
    if lengths is None or steps is None:
        raise b.refuse("the number of its axes is not known", "Pass lists of a fixed length")
    places = b.reshape(b.vector([0 if storage_offset is None else storage_offset]), [])
    for length, step in zip(lengths, steps):
        places = b.unsqueeze(places, [-1]) + b.arange(length) * step
    return b.gather(b.reshape(self, [-1]), places)
