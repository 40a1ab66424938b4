"""group_norm for ONNX Runtime's CPU provider: two fast reads for the statistics, then one write."""

from __future__ import annotations

import math

import torch

from ..._core.builder import Builder
from ..._core.value import Int, Operand, Value
from . import core

# Below these sizes the many small nodes cost more than the saved pass.
_LEAST_ELEMENTS = 2**18
_LEAST_PER_CHANNEL = 2**10


def pays(x: Value) -> bool:
    """With a dynamic batch it would end in a Reshape, which costs the saved pass if it gives the file's output."""
    if x.shape is None or x.rank == 2 or x.shape[0] is None:
        return False
    if None in x.shape[1:]:  # sizes are left dynamic on images, which are large
        return len(x.shape) > 3 and x.shape[0] == 1
    sizes = [size or 1 for size in x.shape]
    return math.prod(sizes) >= _LEAST_ELEMENTS and math.prod(sizes[2:]) >= _LEAST_PER_CHANNEL


def group_norm(b: Builder, x: Value, groups: Int, weight: Value | None, bias: Value | None, eps: Operand) -> Value:
    """Measure each group, then normalize, scale and shift in one pass."""
    batch = b.size(x, 0)
    channels = b.size(x, 1)
    area = b.product(b.shape(x, 2))
    per_group = channels // groups
    planes = b.reshape(x, [-1, 1, area])
    mean, variance = _group_moments(b, planes, per_group, area)
    mean, variance = (b.reshape(b.expand(each, [1, per_group]), [-1]) for each in (mean, variance))
    scale, shift = core.scale_and_shift(b, x, weight, bias, torch.float32)
    if batch == 1:
        return core.apply_statistics(b, x, scale, shift, mean, variance, eps)
    # Each sample has statistics of its own, so the batch becomes more channels.
    scale, shift = (b.op("Tile", each, b.vector([batch])) for each in (scale, shift))
    y = core.apply_statistics(b, b.reshape(x, [1, -1, area]), scale, shift, mean, variance, eps)
    return b.reshape_exactly(y, b.shape(x))


def _group_moments(b: Builder, planes: Value, per_group: Int, area: Int) -> tuple[Value, Value]:
    """The mean and variance of each group, as columns."""
    # ONNX Runtime fuses this pair into a vectorized dot product, as long as no scaling follows directly.
    squares = b.op("MatMul", planes, b.transpose(planes, [0, 2, 1]))
    mean, square_sum = (
        b.reduce("Mean", b.reshape(each, [-1, per_group]), [1], keep=True)
        for each in (b.reduce("Mean", planes, [2]), squares)
    )
    variance = square_sum / b.cast_operand(area, torch.float32) - mean * mean

    # That difference loses at most a bit while the mean is below the deviation. Other groups, usually
    # few, are measured again from their centre.
    places = b.transpose(b.op("NonZero", b.reshape(~(mean * mean < variance), [-1])), [1, 0])
    rough = b.op("GatherND", mean, places)
    centred = b.op("GatherND", b.reshape(planes, [-1, per_group * area]), places) - rough
    drift = b.reduce("Mean", centred, [1], keep=True)
    exact = b.maximum(b.reduce("Mean", centred * centred, [1], keep=True) - drift * drift, 0.0)
    return b.op("ScatterND", mean, places, rough + drift), b.op("ScatterND", variance, places, exact)
