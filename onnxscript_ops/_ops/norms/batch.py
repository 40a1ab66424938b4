"""batch_norm and its native forms."""

from __future__ import annotations

from typing import Any

import torch

from ..._core.builder import Builder
from ..._core.registry import DYNAMO, lowers
from ..._core.value import Operand, Value
from . import core


def with_running_statistics(
    b: Builder, input: Value, weight: Value | None, bias: Value | None, mean: Value, var: Value, eps: Operand
) -> Value:
    x, work = core.widen(b, input, mean)
    scale, shift = core.scale_and_shift(b, x, weight, bias, work)
    y = core.apply_statistics(b, x, scale, shift, b.cast(mean, work), b.cast(var, work), eps)
    return core.restore(b, y, input, mean)


def _fault(
    b: Builder,
    input: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None = None,
    training: Any = False,
) -> str | None:
    if core.wants_statistics(b) and (training is False or running_mean):
        return "stock returns other statistics than PyTorch"
    if input.static_numel == 0:
        return "stock's graph fails on an empty input"
    if training is False:
        return core.dtype_fault(input, weight, bias, running_mean, fine=(torch.float16, torch.float32, torch.float64))
    if b.exporter == DYNAMO:
        if running_mean:
            return "stock uses the running statistics in place of the batch's"
    elif b.opset < 14 or (running_mean and b.producer(input) == "Conv" and not b.keeps_training):
        return "stock loses the batch statistics"
    elif b.export.settings.runtime or not b.is_for_training:
        return "few runtimes have BatchNormalization in training mode"
    return core.dtype_fault(input, weight, bias, running_mean)


@lowers(
    "batch_norm",
    "native_batch_norm",
    "_native_batch_norm_legit",
    "_native_batch_norm_legit.no_stats",
    "_native_batch_norm_legit_functional",
    "_native_batch_norm_legit_no_training",
    fault=_fault,
)
def batch_norm(
    b: Builder,
    input: Value,
    weight: Value | None,
    bias: Value | None,
    momentum: Operand,
    eps: Operand,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    training: Any = False,
) -> list[Value | None]:
    """The output; then, as far as the overload has them, the batch's statistics and the new running ones."""
    if input.static_numel == 0 and not core.wants_statistics(b):
        return [input, *[None] * (len(b.results) - 1)]
    x, work = core.widen(b, input, weight or running_mean)
    running = [b.cast(each, work) for each in (running_mean, running_var) if each]
    if training is False:
        used = running
    else:
        used = _batch_statistics(b, x)
    if isinstance(training, Value) and running:
        used = [b.where(training, own, stored) for own, stored in zip(used, running)]
    mean, variance = used
    y = core.apply_statistics(b, x, *core.scale_and_shift(b, x, weight, bias, work), mean, variance, eps)
    outputs: list[Value | None] = [core.restore(b, y, input, weight or running_mean)]
    if not core.wants_statistics(b):
        return outputs + [None] * (len(b.results) - 1)

    extras = [mean, 1.0 / core.deviation(b, variance, eps)]
    if training is False and b.results[1].shape in (None, (0,)):  # as on the CPU, where they are empty
        extras = [b.const([], work), b.const([], work)]
    if len(b.results) > 3:
        extras += running if training is False else _updated(b, x, running, used, b.cast_operand(momentum, work))
    model = weight or bias or running_mean
    return outputs + [core.statistic(b, i, each, input, model) for i, each in enumerate(extras, 1)]


def _batch_statistics(b: Builder, x: Value) -> list[Value]:
    if x.rank is None:
        x = b.reshape(x, [-1, 0, b.product(b.shape(x, 2))])
        axes = [0, 2]
    else:
        axes = [0, *range(2, x.rank)]
    mean, _, variance = core.moments(b, x, axes)
    return [b.reshape(mean, [-1]), b.reshape(variance, [-1])]


def _updated(b: Builder, x: Value, running: list[Value], batch: list[Value], momentum: Operand) -> list[Value]:
    count = b.like(b.cast_operand(b.size(x, 0) * b.product(b.shape(x, 2)), x.dtype or torch.float64), x)
    unbiased = [batch[0], batch[1] * count / (count - 1.0)]
    return [old + (new - old) * momentum for old, new in zip(running, unbiased)]
