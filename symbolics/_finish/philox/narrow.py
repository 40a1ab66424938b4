"""Philox4x32-10 on single bytes, for runtimes and opsets without 64-bit or bitwise operators.

A byte is an int32, and no value on the way reaches 2^24, beyond which OpenVINO's integers are not exact. XOR is a
table. Words come in pairs, as tensors of shape [4 bytes from the lowest, 2 words, blocks].
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
import torch

from onnxscript_ops._interface import Builder, Facts, Int, Value

from ..._replay.stream import KEY_STEPS, MULTIPLIERS, ROUNDS
from .numbers import BLOCKS_IN_A_ROW, WORDS_IN_A_ROW, Blocks

_BYTES, _WORDS, _BLOCKS = 0, 1, 2  # the axes
_BASE = 256
_BYTES_IN_A_WORD = 4


@dataclass(frozen=True)
class _Word:
    b: Builder
    digits: Sequence[Value]  # its bytes, from the lowest

    def whole(self, dtype: torch.dtype) -> Value:
        """Rounded once, as a cast of the word would be."""
        return self._joined(self.digits[2:], dtype) * float(_BASE**2) + self._joined(self.digits[:2], dtype)

    def low_24_bits(self, dtype: torch.dtype) -> Value:
        return self._joined(self.digits[:3], dtype)

    def top_byte(self, dtype: torch.dtype) -> Value:
        return self._joined(self.digits[3:], dtype)

    def _joined(self, digits: Sequence[Value], dtype: torch.dtype) -> Value:
        total = digits[0]
        for place, digit in enumerate(digits[1:], start=1):
            total = total + digit * _BASE**place
        return self.b.cast(total, dtype)


class NarrowGenerator:
    """What all draws share is made by `b`, at the start of the main graph. `seed_bytes` has the shape [8]."""

    def __init__(self, b: Builder, seed_bytes: Value) -> None:
        as_words = b.reshape(seed_bytes, [2, _BYTES_IN_A_WORD, 1])
        self._seed = b.transpose(as_words, [1, 0, 2]).raw
        self._xor_table = _xor_table(b).raw

    def blocks(self, b: Builder, number: Int, count: Int) -> Blocks:
        """The random words for `count` elements of draw `number`."""
        rounds = _Rounds(b, _integers(b, self._xor_table))
        zero = b.const([[[0]]], torch.int32)
        number_bytes = _carried(b, [zero + b.cast(number, torch.int32), zero, zero, zero])
        counter = b.concat([*number_bytes, zero, zero, zero, zero], _BYTES)
        folded = rounds.philox(counter, _integers(b, self._seed))
        key = b.concat(folded[:2], _WORDS)
        offset = b.split(b.concat(folded[2:], _BYTES), _BYTES, 2 * _BYTES_IN_A_WORD)
        words = rounds.philox(_counters(b, offset, count), key)
        return Blocks([_Word(b, b.split(word, _BYTES, _BYTES_IN_A_WORD)) for word in words], first=0)


class _Rounds:
    def __init__(self, b: Builder, xor_table: Value) -> None:
        self._b = b
        self._xor_table = xor_table
        self._swap = b.const([1, 0])
        self._partial_products = [b.const(each.tolist(), torch.int32) for each in _shifted_multipliers()]

    def philox(self, counters: Value, key: Value) -> list[Value]:
        """The four words, each of shape [4, 1, blocks], for counters of shape [8, 1, blocks]."""
        b = self._b
        # A counter fills the first two words of the state, and the others begin as 0.
        only_the_first = b.const([[[1], [0]]], torch.int32)
        mixed, carried = b.split(counters * only_the_first, _BYTES, 2)
        for round_key in self._round_keys(key):
            low, high = self._products(b.op("Gather", mixed, self._swap, axis=_WORDS))
            mixed = self._xor(self._xor(high, carried), round_key)
            carried = low
        first, third = b.split(mixed, _WORDS, 2)
        second, fourth = b.split(carried, _WORDS, 2)
        return [first, second, third, fourth]

    def _round_keys(self, key: Value) -> list[Value]:
        b = self._b
        steps = np.outer(np.array(KEY_STEPS, np.int64), np.arange(ROUNDS))
        columns = b.split(key + b.const(_bytes_of(steps).tolist(), torch.int32), _BYTES, _BYTES_IN_A_WORD)
        return b.split(b.concat(_carried(b, columns), _BYTES), _BLOCKS, ROUNDS)

    def _products(self, factors: Value) -> tuple[Value, Value]:
        """Their low and their high words, by long multiplication."""
        b = self._b
        digits = b.split(factors, _BYTES, _BYTES_IN_A_WORD)
        sums = digits[0] * self._partial_products[0]
        for digit, row in zip(digits[1:], self._partial_products[1:]):
            sums = sums + digit * row
        product = _carried(b, b.split(sums, _BYTES, 2 * _BYTES_IN_A_WORD - 1), keeps_the_overflow=True)
        return b.concat(product[:_BYTES_IN_A_WORD], _BYTES), b.concat(product[_BYTES_IN_A_WORD:], _BYTES)

    def _xor(self, first: Value, second: Value) -> Value:
        return self._b.op("Gather", self._xor_table, second * _BASE + first, axis=0)


def _integers(b: Builder, raw: ir.Value) -> Value:
    return Value(b, raw, Facts(torch.int32))


def _bytes_of(words: np.ndarray) -> np.ndarray:
    """The low four, along a new first axis."""
    return np.stack([words // _BASE**place % _BASE for place in range(_BYTES_IN_A_WORD)])


def _shifted_multipliers() -> list[np.ndarray]:
    """For each byte of a factor, what it adds to each column of the product. The two multipliers are swapped."""
    digits = _bytes_of(np.array(MULTIPLIERS[::-1], np.int64)[:, None])
    last = _BYTES_IN_A_WORD - 1
    return [np.pad(digits, [(place, last - place), (0, 0), (0, 0)]) for place in range(_BYTES_IN_A_WORD)]


def _carried(b: Builder, columns: Sequence[Value], keeps_the_overflow: bool = False) -> list[Value]:
    """The bytes of a number whose columns may exceed a byte."""
    digits = []
    carry: Int = 0
    for column in columns:
        total = column + carry
        carry = total // _BASE
        digits.append(total - carry * _BASE)
    if not keeps_the_overflow:
        return digits
    return [*digits, b.cast(carry, torch.int32)]


def _counters(b: Builder, offset: Sequence[Value], count: Int) -> Value:
    """offset, offset + 1, ... They are counted in rows, so that no index reaches 2^24."""
    rows = count // WORDS_IN_A_ROW + 1
    row = b.unsqueeze(b.cast(b.arange(rows), torch.int32), [1])
    column = b.expand(b.cast(b.arange(BLOCKS_IN_A_ROW), torch.int32), [rows, BLOCKS_IN_A_ROW])
    digits = _carried(b, [offset[0] + column, offset[1] + row, *offset[2:]])
    return b.reshape(b.concat(digits, _BYTES), [len(digits), 1, -1])


def _xor_table(b: Builder) -> Value:
    """Holds x ^ y at 256 * x + y. The file stores only that of half bytes."""
    halves = np.arange(16)
    small = b.const(np.bitwise_xor.outer(halves, halves).tolist(), torch.int32)
    high = b.reshape(small, [16, 1, 16, 1])
    low = b.reshape(small, [1, 16, 1, 16])
    return b.reshape(high * 16 + low, [-1])
