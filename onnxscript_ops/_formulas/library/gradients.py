"""The operators of a backward pass that torch has no formula for. A model in eval mode needs only its input's."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from ..._core.registry import DYNAMO
from ..registry import formula


def _fault(output_mask: list[bool]) -> str | None:
    if list(output_mask) == [True, False, False]:
        return "stock has no translation"
    return None


@formula("convolution_backward", fault=_fault, only=DYNAMO)
def convolution_backward(
    grad_output: Tensor,
    input: Tensor,
    weight: Tensor,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    groups: int,
) -> tuple[Tensor, None, None]:
    axes = input.dim() - 2
    stride, padding, dilation = (each * axes if len(each) == 1 else each for each in (stride, padding, dilation))
    zeros = [0] * axes
    if transposed:
        spread = torch.convolution(grad_output, weight, None, stride, padding, dilation, False, zeros, groups)
    else:
        spread = torch.convolution(grad_output, weight, None, stride, zeros, dilation, True, zeros, groups)
        # A stride may have skipped the input's last elements.
        spread = functional.pad(spread, [each for step in reversed(stride) for each in (0, step - 1)])
    starts = zeros if transposed else padding
    for axis, start in enumerate(starts, 2):
        spread = spread.index_select(axis, torch.arange(start, start + input.size(axis), device=input.device))
    return spread, None, None
