"""Layers on a tensor whose size comes from the data, as in `norm(x[mask])`.

Their C++ code picks a kernel by that size, which torch.export cannot know. These serve every size.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from ..._core.aten import is_certain, is_from_the_data
from ..._core.registry import DYNAMO
from ..registry import formula
from .common import cast

_aten = torch.ops.aten
_FAULT = "torch.export cannot take a size that comes from the data here"


def _fault(input: Tensor) -> str | None:
    """A norm asks whether its input is empty."""
    return _FAULT if _may_be_empty(input.shape) else None


def _may_be_empty(sizes: Sequence[int]) -> bool:
    return any(is_from_the_data(size) and not is_certain(size != 0) for size in sizes)


@formula("batch_norm.default", fault=_fault, only=DYNAMO)
def batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    return _aten.native_batch_norm(input, weight, bias, running_mean, running_var, training, momentum, eps)[0]


@formula("instance_norm.default", fault=_fault, only=DYNAMO)
def instance_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    use_input_stats: bool,
    eps: float,
) -> Tensor:
    if use_input_stats:
        return torch.group_norm(input, input.size(1), weight, bias, eps)
    return batch_norm(input, weight, bias, running_mean, running_var, False, 0.0, eps)


def _groups_fault(input: Tensor) -> str | None:
    return _FAULT if _may_be_empty(input.shape[2:]) else None


@formula("group_norm.default", fault=_groups_fault, only=DYNAMO)
def group_norm(input: Tensor, num_groups: int, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    wide = cast(input, torch.promote_types(input.dtype, torch.float32))
    groups = wide.unflatten(1, (num_groups, input.size(1) // num_groups))
    axes = list(range(2, groups.dim()))
    centered = groups - groups.mean(axes, keepdim=True)
    variance = centered.square().mean(axes, keepdim=True)
    result = (centered * (variance + eps).rsqrt()).flatten(1, 2)
    along_channels = [-1] + [1] * (input.dim() - 2)
    if weight is not None:
        result = result * weight.reshape(along_channels)
    if bias is not None:
        result = result + bias.reshape(along_channels)
    return cast(result, input.dtype)


def _distances_fault(x1: Tensor, x2: Tensor, p: float) -> str | None:
    """Euclidean distances of many rows are computed as a product."""
    has_open_rows = is_from_the_data(x1.size(-2)) or is_from_the_data(x2.size(-2))
    return _FAULT if p == 2 and has_open_rows else None


@formula("cdist.default", fault=_distances_fault, only=DYNAMO)
def cdist(x1: Tensor, x2: Tensor, p: float) -> Tensor:
    return _aten._cdist_forward(x1, x2, p, None)
