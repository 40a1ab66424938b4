"""What a spectrum meets on its way to a waveform. A complex tensor has a last axis for its two parts."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch

from .._core.builder import Builder
from .._core.registry import DYNAMO, always, lowers
from .._core.value import Int, Operand, Value
from .special import atan2

lowers_complex = functools.partial(lowers, only=DYNAMO, takes_complex=True)


@lowers_complex("select.int")
def select(b: Builder, self: Value, dim: int, index: Int) -> Value:
    return b.gather(self, index, dim % (b.rank(self) - 1))


@lowers_complex("mul.Scalar")
def scale(b: Builder, self: Value, other: Any) -> Value:
    if not isinstance(other, complex):
        return self * b.cast_operand(other, self.dtype or torch.float32)
    swapped = b.op("Gather", self, b.const([1, 0]), axis=-1)
    return self * other.real + swapped * b.const([-other.imag, other.imag], self.dtype or torch.float32)


@lowers_complex("constant_pad_nd")
def pad_with_zeros(b: Builder, self: Value, pad: list[Int], value: Operand) -> Value:
    if value != 0:
        raise b.refuse("it pads a complex tensor with another value than 0", "Pad the real and imaginary parts")
    before, after = ([*[0] * (b.rank(self) - 1 - len(side)), *side[::-1], 0] for side in (pad[::2], pad[1::2]))
    return b.op("Pad", self, b.vector(before, after))


@lowers_complex("unsqueeze")
def unsqueeze(b: Builder, self: Value, dim: int) -> Value:
    return b.unsqueeze(self, [dim % b.rank(self)])


@lowers_complex("squeeze.dim")
def squeeze(b: Builder, self: Value, dim: int) -> Value:
    rank = b.rank(self) - 1
    if b.results[0].rank == rank:
        return self
    return b.squeeze(self, [dim % rank])


@lowers_complex("exp")
def exp(b: Builder, self: Value) -> Value:
    real = b.slice(self, -1, 0, 1)
    phase = b.slice(self, -1, 1)
    return b.exp(real) * b.op("Sin", phase + b.const([math.pi / 2, 0], self.dtype or torch.float32))


@lowers_complex("angle", fault=always("stock gives -pi on the negative real axis"))
def angle(b: Builder, self: Value) -> Value:
    return atan2(b, b.gather(self, 1, -1), b.gather(self, 0, -1))
