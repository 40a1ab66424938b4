"""The loop over time of the CTC loss, on logarithms of probabilities."""

from __future__ import annotations

import math

from .._core.builder import Builder
from .._core.registry import always, lowers
from .._core.value import Facts, Int, Value


@lowers("symbolics::alignments", fault=always("ONNX has no CTC loss"))
def alignments(b: Builder, emissions: Value, may_skip: Value, lengths: Value) -> Value:
    """`emissions` is [steps, batch, states]. In a step, an alignment stays in its state, or moves on by one or two."""
    dtype = emissions.dtype
    assert dtype is not None
    batch = b.size(emissions, 1)
    never = b.const(-math.inf, dtype)
    before_the_first = b.full([batch, 2], -math.inf, dtype)
    ends = b.unsqueeze(lengths, [1])

    def step(number: Int, scores: Value) -> list[Value]:
        padded = b.concat([before_the_first, scores], 1)
        moving = b.slice(padded, 1, 1, -1)
        skipping = b.where(may_skip, b.slice(padded, 1, 0, -2), never)
        largest = b.maximum(b.maximum(scores, moving), skipping)
        shift = b.where(largest > never, largest, b.const(0, dtype))
        total = b.exp(scores - shift) + b.exp(moving - shift) + b.exp(skipping - shift)
        reached = b.log(total) + shift + b.gather(emissions, number)
        return [b.where(ends > number, reached, scores)]

    is_first = b.arange(b.size(emissions, 2)) < 1
    at_first = b.expand(b.where(is_first, b.const(0, dtype), never), [batch, 1])
    carried = [Value(b, at_first.raw, Facts(dtype, (None, None)))]
    (scores,) = b.repeat(b.size(emissions, 0), carried, step, most_unrolled=0)
    return scores
