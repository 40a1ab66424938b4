"""Padding that leaves the sizes of its result visible to the operators after it."""

from __future__ import annotations

import functools
from typing import Any

import torch

from .._core.aten import torch_version
from .._core.builder import Builder
from .._core.registry import TORCHSCRIPT, Harmless, lowers
from .._core.value import Int, Ints, Operand, Value
from .axes import constant_flag
from .promotion import known_dtype

_ONNX_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge"}


def _fault(b: Builder, self: Value, pad: Ints | None = None, mode: str = "constant") -> str | None:
    if mode == "circular" and self.rank and pad is not None:
        amounts = b.items(pad) or ()
    else:
        amounts = ()
    if any(not isinstance(each, Value) and each < 0 for each in amounts):
        return "stock crops the wrong elements"
    if mode == "circular" and self.rank and torch_version() < (2, 6):
        return "older versions of stock wrap around the wrong elements"
    if self.rank is None or mode not in _ONNX_MODES:
        return None
    return Harmless("stock computes the amounts in the graph, which hides every size after it")


@lowers("pad", "constant_pad_nd", fault=_fault, only=TORCHSCRIPT)
def pad(b: Builder, self: Value, pad: Ints, mode: str = "constant", value: Operand | None = None) -> Value:
    rank = b.rank(self)
    amounts = b.items(pad)
    if amounts is None:  # fill up with zeros, to two amounts for each axis
        whole = b.vector(pad, [0] * (2 * rank))
        amounts = [b.gather(whole, i) for i in range(2 * rank)]
    if mode == "circular":
        return _wrap_around(b, self, amounts)
    if self.dtype == torch.bool and b.opset < 13:
        return b.cast(_pad(b, b.cast(self, torch.int32), amounts, mode, value), torch.bool)
    return _pad(b, self, amounts, mode, value)


def _pad(b: Builder, x: Value, amounts: list[Int], mode: str, value: Operand | None) -> Value:
    untouched: list[Int] = [0] * (b.rank(x) - len(amounts) // 2)
    pads = b.vector(untouched + amounts[-2::-2], untouched + amounts[::-2])
    fill: list[Operand] = []
    if isinstance(value, Value):
        fill = [b.cast_like(value, x)]
    elif value:
        fill = [value]
    return b.op("Pad", x, pads, *fill, mode=_ONNX_MODES[mode])


@lowers(
    *(f"{kind}_pad{axes}d" for kind in ("reflection", "replication") for axes in (1, 2, 3)),
    fault=_fault,
    only=TORCHSCRIPT,
)
def pad_from_edge(b: Builder, self: Value, padding: Ints) -> Value:
    mode = "reflect" if "reflection" in b.name else "replicate"
    return pad(b, self, padding, mode)


def _wrap_around(b: Builder, x: Value, amounts: list[Int]) -> Value:
    """Circular padding. `amounts` has a pair for each axis, from the last one back."""
    y = x
    for axis, (before, after) in enumerate(zip(amounts[::2], amounts[1::2]), 1):
        # A negative amount crops first, and what is left wraps around.
        size = b.size(x, -axis)
        first = b.maximum(-before, 0)
        left = size - first - b.maximum(-after, 0)
        y = b.gather(y, (b.arange(size + before + after) - b.maximum(before, 0)) % left + first, -axis)
    return y


@lowers("pad_sequence", only=TORCHSCRIPT)
def pad_sequence(
    b: Builder, sequences: list[Value], batch_first: Any, padding_value: Operand, padding_side: str = "right"
) -> Value:
    first = sequences[0]
    lengths = [b.size(each, 0) for each in sequences]
    longest = functools.reduce(b.maximum, lengths)
    fill = b.cast(padding_value, known_dtype(b, first))
    axis = 0 if constant_flag(b, batch_first, "batch_first") else 1
    rows = []
    for each, length in zip(sequences, lengths):
        parts = [b.cast_like(each, first), b.expand(fill, [longest - length], b.shape(first, 1))]
        if padding_side != "right":
            parts = parts[::-1]
        rows.append(b.unsqueeze(b.concat(parts, 0), [axis]))
    return b.concat(rows, axis)
