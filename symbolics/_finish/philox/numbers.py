"""From Philox's words to uniform and normal numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch

from onnxscript_ops._interface import NORMAL, Builder, Int, Ints, Value

WORDS_IN_A_BLOCK = 4
BLOCKS_IN_A_ROW = 256
WORDS_IN_A_ROW = WORDS_IN_A_BLOCK * BLOCKS_IN_A_ROW


class Word(Protocol):
    """One of the four 32-bit words of every block. Each method gives a part of it as a float tensor."""

    def whole(self, dtype: torch.dtype) -> Value: ...

    def low_24_bits(self, dtype: torch.dtype) -> Value: ...

    def top_byte(self, dtype: torch.dtype) -> Value: ...


class Blocks(NamedTuple):
    """Enough of them for a draw, which begins at the word `first`."""

    words: Sequence[Word]
    first: Int


class Generator(Protocol):
    def blocks(self, b: Builder, number: Int, count: Int) -> Blocks:
        """At least `count` words for the draw of this number."""


def draw(b: Builder, generator: Generator, number: Int, kind: str, sizes: Ints, dtype: torch.dtype) -> Value:
    """`dtype` is float32 or float64."""
    count = b.product(sizes)
    words, first = generator.blocks(b, number, count)
    if kind == NORMAL:
        parts = [*_two_normals(b, words[0], words[1], dtype), *_two_normals(b, words[2], words[3], dtype)]
    else:
        parts = [_uniform(word, dtype) for word in words]
    by_word = b.reshape(b.concat(parts, 0), [WORDS_IN_A_BLOCK, -1])
    in_order = b.reshape(b.transpose(by_word, [1, 0]), [-1])
    return b.reshape_exactly(b.slice(in_order, 0, first, first + count), sizes)


def _uniform(word: Word, dtype: torch.dtype) -> Value:
    if dtype == torch.float32:
        return word.low_24_bits(dtype) * 2.0**-24
    return (word.low_24_bits(dtype) * 256.0 + word.top_byte(dtype)) * 2.0**-32


def _two_normals(b: Builder, for_radius: Word, for_angle: Word, dtype: torch.dtype) -> list[Value]:
    """By the Box-Muller transform."""
    share = (for_radius.whole(dtype) + 0.5) * 2.0**-32
    radius = b.sqrt(b.log(share) * -2.0)
    angle = (for_angle.whole(dtype) + 0.5) * (2 * math.pi * 2.0**-32)
    # Older releases of ONNX Runtime have no Cos for float64.
    if dtype == torch.float32:
        cosine = b.op("Cos", angle)
    else:
        cosine = b.op("Sin", angle + math.pi / 2)
    return [radius * cosine, radius * b.op("Sin", angle)]
