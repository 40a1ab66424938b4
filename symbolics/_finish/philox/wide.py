"""Philox4x32-10 with 64-bit products and bitwise operators, which need opset 18.

ONNX shifts only unsigned integers, and ONNX Runtime before 1.21 adds and multiplies only signed ones. So arithmetic is
in int64, where it wraps around, and the bits are moved in uint64 and uint32.

The counters form a grid, whose rows begin at multiples of the row's length. The upper word of a counter is then the
same along a row, and part of the first three rounds is computed only once for each row.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
import torch

from onnxscript_ops._interface import Builder, Facts, Int, Value

from ..._replay.stream import KEY_STEPS, MULTIPLIERS, ROUNDS
from .numbers import BLOCKS_IN_A_ROW, WORDS_IN_A_BLOCK, WORDS_IN_A_ROW, Blocks

FIRST_OPSET = 18


@dataclass(frozen=True)
class _Lane:
    """One word of the state. If `value` is a uint64, only its low half counts."""

    value: Value
    fills_the_grid: bool = False


class _Bits:
    """The unsigned types, which torch and so the builder may lack."""

    def __init__(self, b: Builder) -> None:
        self.b = b
        self._half = self._constant(32, np.uint64)

    def _constant(self, number: int, dtype: type) -> Value:
        return self.b.op("Constant", value=ir.tensor(np.array(number, dtype)))

    def _cast(self, x: Value, dtype: ir.DataType) -> Value:
        return Value(self.b, self.b.op("Cast", x, to=int(dtype)).raw, Facts())

    def unsigned(self, x: Value) -> Value:
        return self._cast(x, ir.DataType.UINT64)

    def low_half(self, x: Value) -> Value:
        """As a uint32."""
        return self._cast(x, ir.DataType.UINT32)

    def high_half(self, x: Value) -> Value:
        """Of a uint64, and as one."""
        return self.b.op("BitShift", x, self._half, direction="RIGHT")

    def xor(self, first: Value, second: Value) -> Value:
        return self.b.op("BitwiseXor", first, second)

    def signed(self, x: Value) -> Value:
        return self.b.cast(x, torch.int64)

    def word(self, x: Value) -> _Word:
        return _Word(self, x)

    def masked(self, x: Value, mask: int) -> Value:
        """Of a uint32."""
        return self.b.op("BitwiseAnd", x, self._constant(mask, np.uint32))

    def shifted_right(self, x: Value, places: int) -> Value:
        """Of a uint32."""
        return self.b.op("BitShift", x, self._constant(places, np.uint32), direction="RIGHT")


@dataclass(frozen=True)
class _Word:
    bits: _Bits
    value: Value  # a uint32

    def whole(self, dtype: torch.dtype) -> Value:
        return self.bits.b.cast(self.value, dtype)

    def low_24_bits(self, dtype: torch.dtype) -> Value:
        return self.bits.b.cast(self.bits.masked(self.value, 2**24 - 1), dtype)

    def top_byte(self, dtype: torch.dtype) -> Value:
        return self.bits.b.cast(self.bits.shifted_right(self.value, 24), dtype)


class WideGenerator:
    """`seed` is an int64 scalar."""

    def __init__(self, seed: ir.Value) -> None:
        self._seed = seed

    def blocks(self, b: Builder, number: Int, count: Int) -> Blocks:
        """The random words for `count` elements of draw `number`, in whole rows of blocks."""
        bits = _Bits(b)
        seed = Value(b, self._seed, Facts(torch.int64, ()))
        seed_words = [seed, bits.signed(bits.high_half(bits.unsigned(seed)))]
        number_words = _Lane(b.cast(number, torch.int64)), _Lane(bits.unsigned(b.const(0)))
        folded = [b.squeeze(bits.signed(word), [0]) for word in _philox(bits, *number_words, seed_words)]
        key = folded[:2]
        offset = folded[2] + folded[3] * 2**32

        skipped_blocks = b.op("BitwiseAnd", offset, BLOCKS_IN_A_ROW - 1)
        first = skipped_blocks * WORDS_IN_A_BLOCK
        rows = (first + count) // WORDS_IN_A_ROW + 1
        row_starts = b.unsqueeze(b.arange(rows) * BLOCKS_IN_A_ROW + (offset - skipped_blocks), [1])
        low = _Lane(b.op("BitwiseAnd", row_starts, 2**32 - 1) + b.arange(BLOCKS_IN_A_ROW), fills_the_grid=True)
        high = _Lane(bits.high_half(bits.unsigned(row_starts)))
        return Blocks([bits.word(word) for word in _philox(bits, low, high, key)], first)


def _philox(bits: _Bits, low: _Lane, high: _Lane, key: Sequence[Value]) -> list[Value]:
    """The four words, as uint32. `low` and the two words of `key` are int64, and `high` is a uint64."""
    zero = bits.b.const(0)
    factors = [low, _Lane(zero)]
    carried = [high, _Lane(bits.unsigned(zero))]
    mixed: list[_Lane] = []
    for round_keys in zip(*(_round_keys(bits, word, step) for word, step in zip(key, KEY_STEPS))):
        if mixed:
            factors = [_Lane(bits.signed(each.value), each.fills_the_grid) for each in mixed]
        products = [_product(bits, factor, multiplier) for factor, multiplier in zip(factors, MULTIPLIERS)]
        products.reverse()  # each product goes to the other half of the state
        mixed = [_mixed(bits, *each) for each in zip(products, carried, round_keys)]
        carried = products
    return [mixed[0].value, bits.low_half(carried[0].value), mixed[1].value, bits.low_half(carried[1].value)]


def _round_keys(bits: _Bits, word: Value, step: int) -> list[Value]:
    steps = bits.b.const([step * done for done in range(ROUNDS)])
    return bits.b.split(bits.low_half(steps + word), 0, ROUNDS)


def _product(bits: _Bits, factor: _Lane, multiplier: int) -> _Lane:
    return _Lane(bits.unsigned(factor.value * multiplier), factor.fills_the_grid)


def _mixed(bits: _Bits, product: _Lane, carried: _Lane, key: Value) -> _Lane:
    """The product's high half ^ `carried` ^ `key`, as a uint32. What does not fill the grid is combined first."""
    terms = [_Lane(bits.high_half(product.value), product.fills_the_grid), carried]
    small = [bits.low_half(term.value) for term in terms if not term.fills_the_grid]
    large = [term.value for term in terms if term.fills_the_grid]
    result = functools.reduce(bits.xor, small, key)
    if large:
        result = bits.xor(bits.low_half(functools.reduce(bits.xor, large)), result)
    return _Lane(result, fills_the_grid=bool(large))
