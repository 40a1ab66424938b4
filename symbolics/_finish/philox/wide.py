"""Philox4x32-10 with 64-bit products and bitwise operators, which need opset 18.

ONNX shifts only unsigned integers, and ONNX Runtime before 1.21 adds and multiplies only signed ones. So arithmetic is
in int64, where it wraps around, and the bits are moved in uint64 and uint32.

The counters form a grid, whose rows begin at multiples of the row's length. The upper word of a counter is then the
same along a row, and part of the first two rounds is computed only once for each row.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
import torch

from onnxscript_ops._interface import Builder, Facts, Int, Value

from ..._replay.stream import KEY_STEPS, MULTIPLIERS, ROUNDS
from .numbers import BLOCKS_IN_A_ROW, WORDS_IN_A_BLOCK, WORDS_IN_A_ROW, Blocks

FIRST_OPSET = 18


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
        folded_words = _philox(bits, b.cast(number, torch.int64), None, seed_words)
        folded = [b.squeeze(bits.signed(word), [0]) for word in folded_words]
        key = folded[:2]
        offset = folded[2] + folded[3] * 2**32

        skipped_blocks = b.op("BitwiseAnd", offset, BLOCKS_IN_A_ROW - 1)
        first = skipped_blocks * WORDS_IN_A_BLOCK
        rows = (first + count) // WORDS_IN_A_ROW + 1
        row_starts = b.unsqueeze(b.arange(rows) * BLOCKS_IN_A_ROW + (offset - skipped_blocks), [1])
        low = b.op("BitwiseAnd", row_starts, 2**32 - 1) + b.arange(BLOCKS_IN_A_ROW)
        high = bits.high_half(bits.unsigned(row_starts))
        return Blocks([bits.word(word) for word in _philox(bits, low, high, key)], first)


def _philox(bits: _Bits, low: Value, high: Value | None, key: Sequence[Value]) -> list[Value]:
    """The four words, as uint32. `low` and the two words of `key` are int64, and `high` is a uint64 or None for 0."""
    keys = [_keys_in_pairs(bits, word, step) for word, step in zip(key, KEY_STEPS)]
    factors = [low, bits.b.const(0)]
    carried = [high, None]
    mixed: list[Value] = []
    for done in range(ROUNDS):
        if mixed:
            factors = [bits.signed(each) for each in mixed]
        products = [bits.unsigned(factor * multiplier) for factor, multiplier in zip(factors, MULTIPLIERS)]
        products.reverse()  # each product goes to the other half of the state
        # A product's high half is mixed in this round and its low half in the next, so one XOR gives both their keys.
        if done % 2 == 0:
            products = [bits.xor(product, own[done // 2]) for product, own in zip(products, keys)]
        mixed = [_mixed(bits, product, earlier) for product, earlier in zip(products, carried)]
        carried = list(products)
    return [mixed[0], bits.low_half(products[0]), mixed[1], bits.low_half(products[1])]


def _keys_in_pairs(bits: _Bits, word: Value, step: int) -> list[Value]:
    """For every other round, a uint64 with its key in the high half and the next round's in the low half."""
    b = bits.b
    even_rounds = b.const([step * done for done in range(0, ROUNDS, 2)]) + word
    odd_rounds = bits.signed(bits.low_half(even_rounds + step))
    return b.split(bits.unsigned(even_rounds * 2**32 + odd_rounds), 0, ROUNDS // 2)


def _mixed(bits: _Bits, product: Value, carried: Value | None) -> Value:
    """The product's high half ^ the low half of `carried`, as a uint32."""
    result = bits.high_half(product)
    if carried is not None:
        result = bits.xor(result, carried)
    return bits.low_half(result)
