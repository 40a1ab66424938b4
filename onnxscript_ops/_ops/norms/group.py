"""group_norm and instance_norm."""

from __future__ import annotations

import math
from typing import Any

import torch

from ..._core.aten import torch_version
from ..._core.builder import Builder
from ..._core.registry import DYNAMO, Harmless, lowers, lowers_sized
from ..._core.value import Int, Operand, Value
from . import core, group_cpu
from .batch import with_running_statistics

_HIGHEST_RANK = 5  # that TensorRT's InstanceNormalization takes


def _group_fault(b: Builder, input: Value, weight: Value | None, bias: Value | None) -> str | None:
    fault = core.dtype_fault(input, weight, bias)
    if fault:
        return fault
    if b.export.settings.target == "cpu" and (weight or bias):
        return "the cpu target has a faster graph"
    if b.exporter == DYNAMO and b.opset >= 21:
        return "ONNX Runtime's GroupNormalization is inexact on inputs with a large mean"
    if input.rank is None:
        return "the input's rank is not known"
    if input.static_size(0):
        return None
    return Harmless("stock's graph fails on an empty batch")


@lowers("group_norm", fault=_group_fault)
@lowers_sized("group_norm")
def group_norm(
    b: Builder, input: Value, num_groups: Int, weight: Value | None, bias: Value | None, eps: Operand
) -> Value:
    if input.static_numel == 0:
        return input
    groups = b.settle(num_groups)
    x, work = core.widen(b, input, weight)
    for_cpu = b.export.settings.target == "cpu" and (weight or bias) and work == torch.float32
    if for_cpu and group_cpu.pays(x):
        return core.restore(b, group_cpu.group_norm(b, x, groups, weight, bias, eps), input, weight)

    grouped, rank = _by_group(b, x, groups)
    if work == torch.float32 and not isinstance(eps, Value):
        ones = core.filled(b, groups, 1.0, work)
        zeros = core.filled(b, groups, 0.0, work)
        y = b.op("InstanceNormalization", grouped, ones, zeros, epsilon=float(eps))
    else:
        y = core.standardize(b, grouped, range(2, rank), eps)
    y = b.reshape(y, b.shape(x))

    if x.rank is not None and not for_cpu:
        y = core.affine(b, y, weight, bias, range(1, x.rank - 1))
    elif weight or bias:
        ones, zeros = core.scale_and_shift(b, x, None, None, work)
        y = core.apply_statistics(b, y, *core.scale_and_shift(b, x, weight, bias, work), zeros, ones, 0.0)
    return core.restore(b, y, input, weight)


def _by_group(b: Builder, x: Value, groups: Int) -> tuple[Value, int]:
    """View `x` as [batch, groups, ...], and give that view's rank. Beside an empty batch, -1 has no answer."""
    if x.shape and x.static_size(0):
        return b.reshape(x, [0, groups, -1]), 3
    channels = x.static_size(1)
    if x.shape and channels and not isinstance(groups, Value):
        # A group is one run of memory, so any factors of its length will do: copy the dynamic ones.
        spatial = x.shape[2:]
        copied = max((axis + 1 for axis, size in enumerate(spatial) if size is None), default=0)
        rest = channels // groups * math.prod(size or 1 for size in spatial[copied:])
        if copied + 3 <= _HIGHEST_RANK:
            return b.reshape(x, [-1, groups, *[0] * copied, rest]), copied + 3
    return b.reshape(x, [-1, groups, b.product(b.shape(x, 1)) // groups]), 3


def _native_group_fault(b: Builder, input: Value, weight: Value | None, bias: Value | None, eps: Operand) -> str | None:
    if core.wants_statistics(b) and (fault := core.eps_fault(eps)):
        return fault
    return _group_fault(b, input, weight, bias)


@lowers("native_group_norm", fault=_native_group_fault)
def native_group_norm(
    b: Builder, input: Value, weight: Value | None, bias: Value | None, group: Int, eps: Operand
) -> tuple[Value | None, ...]:
    y = group_norm(b, input, group, weight, bias, eps)
    if not core.wants_statistics(b):
        return y, None, None
    grouped, rank = _by_group(b, core.widen(b, input, weight)[0], b.settle(group))
    mean, _, variance = core.moments(b, grouped, range(2, rank))
    statistics = (b.squeeze(each, range(2, rank)) for each in (mean, 1.0 / core.deviation(b, variance, eps)))
    return y, *(core.statistic(b, i, each, input, weight or bias) for i, each in enumerate(statistics, 1))


def _instance_fault(
    b: Builder, input: Value, weight: Value | None, bias: Value | None, running_mean: Value | None, use_input_stats: Any
) -> str | None:
    if running_mean and use_input_stats is not False and b.exporter != DYNAMO:
        return Harmless("stock's graph for running statistics in train mode is invalid")
    if use_input_stats is False and not input.static_size(0):
        return "stock folds the batch into the channels, which fails when it is dynamic or empty"
    if use_input_stats is False and b.exporter == DYNAMO and torch_version() < (2, 7):
        return "stock's graph for running statistics is invalid"
    return core.dtype_fault(input, weight, bias, running_mean)


@lowers("instance_norm", fault=_instance_fault)
def instance_norm(
    b: Builder,
    input: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    use_input_stats: Any,
    eps: Operand,
) -> Value:
    if running_mean and running_var and use_input_stats is not True:
        running = with_running_statistics(b, input, weight, bias, running_mean, running_var, eps)
        if use_input_stats is False:
            return running
        return b.where(use_input_stats, instance_norm(b, input, weight, bias, None, None, True, eps), running)

    x, work = core.widen(b, input, weight)
    if work == torch.float32 and not isinstance(eps, Value):
        y = b.op("InstanceNormalization", x, *core.scale_and_shift(b, x, weight, bias, work), epsilon=float(eps))
    else:
        rows = b.reshape(x, [-1, 0, b.product(b.shape(x, 2))])
        y = b.reshape(core.affine(b, core.standardize(b, rows, [2], eps), weight, bias, [1]), b.shape(x))
    return core.restore(b, y, input, weight)
