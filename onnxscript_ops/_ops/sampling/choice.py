"""multinomial, with and without replacement."""

from __future__ import annotations

from typing import Any

import torch

from ..._core.builder import Builder
from ..._core.registry import always, samples
from ..._core.value import Int, Ints, Value
from ..axes import constant_flag
from ..doubling import binary_search
from . import primitives


@samples("multinomial", fault=always("ONNX's Multinomial takes float32 matrices only, and always replaces"))
def multinomial(b: Builder, self: Value, num_samples: Int, replacement: Any) -> Value:
    weights = b.cast(self, b.widest_float)
    if constant_flag(b, replacement, "replacement") or num_samples == 1:
        return _by_running_total(b, weights, num_samples)
    # The classes in order of arrival, each after an exponential wait; a zero weight never arrives.
    waits = primitives.waiting_time(b, primitives.wide_uniform(b, self))
    return b.top_indices(b.log(weights) - b.log(waits), num_samples)


def _by_running_total(b: Builder, weights: Value, count: Int) -> Value:
    """Pick the first class whose running total exceeds a uniform draw: never one that adds nothing."""
    totals = b.op("CumSum", weights, b.const(-1))
    total = b.slice(totals, -1, -1)
    leading = b.shape(weights, 0, -1)
    sizes: Ints
    if isinstance(leading, Value):
        sizes = b.vector(leading, [count])
    else:
        sizes = [*leading, count]
    share = primitives.wide_uniform(b, primitives.template_of_size(b, sizes))
    points = b.minimum(share, 1 - 4 * torch.finfo(b.widest_float).eps) * total
    classes = b.size(weights, -1)
    if count == 1:
        chosen = b.reduce("Sum", b.cast(~(points < totals), torch.int64), [-1], keep=True)
    else:
        chosen = binary_search(
            b, classes, sizes, lambda places: ~(points < b.op("GatherElements", totals, places, axis=-1))
        )
    # Weights that eager rejects, such as zeros, would pass every class.
    return b.minimum(chosen, classes - 1)
