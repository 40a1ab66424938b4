"""Philox4x32-10 with 64-bit products and bitwise operators, which need opset 18.

Each round multiplies one word of each half of the state. The other half's next word is the high part of that product,
XOR the low part of the product before it, XOR the round's key. So two successive words of one half are known before
the other half needs them, and the halves can take turns to advance by two rounds, with both words in one uint64.
That saves a third of the XORs, which are ONNX Runtime's slowest operator here.

The counters form a grid, whose rows begin at multiples of the row's length. The upper word of a counter is then the
same along a row, and part of the first rounds is computed only once for each row.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
import torch

from onnxscript_ops._interface import Builder, Facts, Int, Value

from ..._replay.stream import KEY_STEPS, MULTIPLIERS, ROUNDS
from ..installed_runtime import is_older_than
from .numbers import BLOCKS_IN_A_ROW, WORDS_IN_A_BLOCK, WORDS_IN_A_ROW, Blocks

FIRST_OPSET = 18
_FIRST_RUNTIME_WITH_UNSIGNED_ARITHMETIC = (1, 21)
_TO_THE_HIGH_HALF = 2**32  # as a factor


class _Bits:
    """The unsigned types, which torch and so the builder may lack. A value is a uint64 unless it says otherwise."""

    def __init__(self, b: Builder) -> None:
        self.b = b
        self._half = self.constant(32)

    def constant(self, numbers: int | Sequence[int], dtype: type = np.uint64) -> Value:
        return self.b.op("Constant", value=ir.tensor(np.array(numbers, dtype)))

    def _cast(self, x: Value, dtype: ir.DataType) -> Value:
        return Value(self.b, self.b.op("Cast", x, to=int(dtype)).raw, Facts())

    def unsigned(self, x: Value) -> Value:
        return self._cast(x, ir.DataType.UINT64)

    def signed(self, x: Value) -> Value:
        return self.b.cast(x, torch.int64)

    def low_half(self, x: Value) -> Value:
        """Two casts are faster than a mask."""
        return self.unsigned(self._cast(x, ir.DataType.UINT32))

    def high_half(self, x: Value) -> Value:
        return self.b.op("BitShift", x, self._half, direction="RIGHT")

    def xor(self, first: Value, second: Value) -> Value:
        return self.b.op("BitwiseXor", first, second)

    def times(self, x: Value, factor: int) -> Value:
        return self._arithmetic("Mul", x, self.constant(factor))

    def plus(self, first: Value, second: Value) -> Value:
        return self._arithmetic("Add", first, second)

    def _arithmetic(self, op_type: str, first: Value, second: Value) -> Value:
        """int64 wraps around to the same bits."""
        if is_older_than(_FIRST_RUNTIME_WITH_UNSIGNED_ARITHMETIC):
            return self.unsigned(self.b.op(op_type, self.signed(first), self.signed(second)))
        return self.b.op(op_type, first, second)

    def word(self, x: Value) -> _Word:
        """Its low half."""
        return _Word(self, self._cast(x, ir.DataType.UINT32))


@dataclass(frozen=True)
class _Word:
    bits: _Bits
    value: Value  # a uint32

    def whole(self, dtype: torch.dtype) -> Value:
        return self.bits.b.cast(self.value, dtype)

    def low_24_bits(self, dtype: torch.dtype) -> Value:
        b = self.bits.b
        masked = b.op("BitwiseAnd", self.value, self.bits.constant(2**24 - 1, np.uint32))
        return b.cast(masked, dtype)

    def top_byte(self, dtype: torch.dtype) -> Value:
        b = self.bits.b
        shifted = b.op("BitShift", self.value, self.bits.constant(24, np.uint32), direction="RIGHT")
        return b.cast(shifted, dtype)


class WideGenerator:
    """`seed` is an int64 scalar."""

    def __init__(self, seed: ir.Value) -> None:
        self._seed = seed

    def blocks(self, b: Builder, number: Int, count: Int) -> Blocks:
        """The random words for `count` elements of draw `number`, in whole rows of blocks."""
        bits = _Bits(b)
        seed = bits.unsigned(Value(b, self._seed, Facts(torch.int64, ())))
        counter = bits.unsigned(b.cast(number, torch.int64))
        *key, offset_low, offset_high = _philox(bits, counter, bits.constant(0), [seed, bits.high_half(seed)])
        offsets = bits.plus(bits.times(offset_high, _TO_THE_HIGH_HALF), bits.low_half(offset_low))
        offset = b.squeeze(bits.signed(offsets), [0])

        skipped_blocks = b.op("BitwiseAnd", offset, BLOCKS_IN_A_ROW - 1)
        first = skipped_blocks * WORDS_IN_A_BLOCK
        rows = (first + count) // WORDS_IN_A_ROW + 1
        row_starts = bits.unsigned(b.unsqueeze(b.arange(rows) * BLOCKS_IN_A_ROW + (offset - skipped_blocks), [1]))
        low = bits.plus(bits.low_half(row_starts), bits.unsigned(b.arange(BLOCKS_IN_A_ROW)))
        words = _philox(bits, low, bits.high_half(row_starts), key)
        return Blocks([bits.word(word) for word in words], first)


class _Keys:
    """What one word of the key is in each round."""

    def __init__(self, bits: _Bits, word: Value, step: int) -> None:
        b = bits.b
        steps = [step * done for done in range(ROUNDS + 1)]
        keys = bits.low_half(bits.plus(word, bits.constant(steps[:-1])))
        next_keys = bits.low_half(bits.plus(word, bits.constant(steps[1:])))
        self.alone = b.split(keys, 0, ROUNDS)
        self.above_the_next = b.split(bits.plus(bits.times(keys, _TO_THE_HIGH_HALF), next_keys), 0, ROUNDS)


def _philox(bits: _Bits, low: Value, high: Value, key: Sequence[Value]) -> list[Value]:
    """From the counter's two words to a block's four. Only the low halves of the key and of the results count."""
    keys = [_Keys(bits, word, step) for word, step in zip(key, KEY_STEPS)]
    # The second half of the state starts at 0, so its first product drops out.
    of_the_second_half = bits.xor(bits.high_half(bits.times(low, MULTIPLIERS[0])), keys[1].alone[0])
    older = bits.xor(high, keys[0].alone[0])
    newer = bits.xor(bits.high_half(bits.times(of_the_second_half, MULTIPLIERS[1])), keys[0].alone[1])

    last_used = [low, of_the_second_half]  # of each half
    for done in range(1, ROUNDS - 1):
        written = done % 2
        read = 1 - written
        words = [last_used[read], older, newer]
        pair = _two_rounds(bits, words, MULTIPLIERS[read], keys[written].above_the_next[done])
        last_used[read] = newer
        older = bits.high_half(pair)
        newer = bits.low_half(pair)

    # The first half is done, and the second has one round to go.
    product = bits.times(older, MULTIPLIERS[0])
    mixed = bits.xor(bits.high_half(product), bits.times(last_used[0], MULTIPLIERS[0]))
    return [newer, bits.times(last_used[1], MULTIPLIERS[1]), bits.xor(mixed, keys[1].alone[-1]), product]


def _two_rounds(bits: _Bits, words: Sequence[Value], multiplier: int, keys: Value) -> Value:
    """From three successive words of one half to the other's next two, the older of them in the high half."""
    before, older, newer = words
    with_keys = bits.xor(bits.times(older, multiplier), keys)
    low_part_before = bits.times(before, multiplier * _TO_THE_HIGH_HALF)
    high_part_after = bits.high_half(bits.times(newer, multiplier))
    return bits.xor(with_keys, bits.plus(low_part_before, high_part_after))
