"""Methods that take one step for each bit of a size."""

from __future__ import annotations

from collections.abc import Callable

import torch

from .._core.builder import Builder
from .._core.value import Int, Ints, Value

_POWERS = [2**bit for bit in range(31)]


def bit_length(b: Builder, number: Int) -> Int:
    if not isinstance(number, Value):
        return number.bit_length()
    return b.reduce("Sum", b.cast(~(b.const(_POWERS) > number), torch.int64), None)


def power_of_two(b: Builder, bit: Int) -> Int:
    if isinstance(bit, Value):
        return b.gather(b.const(_POWERS), bit)
    return 2**bit


def binary_search(b: Builder, length: Int, sizes: Ints, is_before: Callable[[Value], Value]) -> Value:
    """For each element of a result with `sizes`, how many of `length` places are before it.

    Comparing every element with every place would take their product in memory.
    """
    bits = bit_length(b, length)

    def step(number: Int, count: Value) -> list[Value]:
        further = count + power_of_two(b, bits - 1 - number)
        return [b.where(is_before(b.minimum(further, length) - 1) & ~(further > length), further, count)]

    return b.repeat(bits, [b.full(sizes, 0, torch.int64)], step)[0]
