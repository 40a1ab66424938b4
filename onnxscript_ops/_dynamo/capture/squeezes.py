"""`squeeze` on a dynamic axis, which torch.export takes never to be 1. As a question, it is right at every size."""

from __future__ import annotations

from collections.abc import Callable

import torch

from ..._core.calls import Arguments
from .. import private_torch

SQUEEZES = (torch.squeeze, torch.Tensor.squeeze)


class RankIsUsed(BaseException):
    """The model works on the result of a `squeeze()` that was not asked about, so the run must begin again."""


def listed_axes(arguments: Arguments) -> list[int]:
    rank, dim = arguments["input"].dim(), arguments.get("dim")
    listed = range(rank) if dim is None else dim if isinstance(dim, (list, tuple)) else [dim]
    return sorted({axis % rank for axis in listed if isinstance(axis, int) and -rank <= axis < rank}, reverse=True)


def open_axes(arguments: Arguments) -> list[int]:
    """Of a `squeeze()` without axes, those that the data sets are left to ONNX's Squeeze."""
    sizes = {axis: arguments["input"].shape[axis] for axis in listed_axes(arguments)}
    dynamic = [axis for axis, size in sizes.items() if private_torch.is_symbolic(size)]
    if "dim" not in arguments and any(private_torch.example_value(sizes[axis]) is None for axis in dynamic):
        return []
    return dynamic


def squeezed(arguments: Arguments, ask: Callable[[object], bool], as_called: Callable[[], object]) -> object:
    x, dynamic = arguments["input"], open_axes(arguments)
    is_one = {axis: ask(x.shape[axis] == 1) for axis in listed_axes(arguments)}
    if "dim" not in arguments and not any(is_one[axis] for axis in dynamic):
        return as_called()
    for axis in (each for each in is_one if is_one[each]):
        x = x.select(axis, 0) if axis in dynamic else x.squeeze(axis)
    return torch.ops.aten.alias(x) if x is arguments["input"] else x
