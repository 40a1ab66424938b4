"""Python reading the rank that a `squeeze` has left, which hangs on whether a dynamic axis is 1."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from onnxscript_ops._interface import calls

SQUEEZES = (torch.squeeze, torch.Tensor.squeeze)


def reads_the_rank(function: object, args: Sequence[object], kwargs: object) -> bool:
    if getattr(function, "__self__", None) in (torch.Tensor.ndim, torch.Tensor.shape):
        return True
    return function in (torch.Tensor.dim, torch.Tensor.size) and len(args) == 1 and not kwargs


def squeezed_sizes(arguments: calls.Arguments) -> list[torch.Tensor]:
    """The traced sizes that decide the rank of a squeeze's result."""
    x = arguments["input"]
    dim = arguments.get("dim")
    axes: Sequence[object]
    if dim is None:
        axes = range(x.dim())
    elif isinstance(dim, (list, tuple)):
        axes = dim
    else:
        axes = [dim]
    return [x.size(axis) for axis in axes if x.dim() and isinstance(axis, int)]
