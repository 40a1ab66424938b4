"""`x[:, :512]` of an example that is shorter than that, before torch 2.10.

torch.export then declares that the slice is as long as the whole axis, and the optimizer drops it. So the bound is
first brought within the axis, as in `x[:, : min(512, n)]`, which gives the slice its true length for every input.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from ..._core import aten
from .. import private_torch
from .mixed_indices import axes_taken_by


def with_bounds_inside(args: Sequence[Any]) -> Sequence[Any]:
    """The arguments of `__getitem__` or `__setitem__`."""
    if not (2, 8) <= aten.torch_version() < (2, 10):  # an older `sym_min` fixes its answer, so the file gets a guard
        return args
    tensor, index, *value = args
    parts = list(index) if type(index) is tuple else [index]
    if not any(type(part) is slice for part in parts):
        return args
    counts = [axes_taken_by(part) for part in parts]
    axis = 0
    for place, part in enumerate(parts):
        if type(part) is slice and axis < tensor.dim():
            size = tensor.shape[axis]
            parts[place] = slice(_inside(part.start, size), _inside(part.stop, size), part.step)
        axis += tensor.dim() - sum(counts) if part is ... else counts[place]
    return tensor, tuple(parts), *value


def _inside(bound: object, size: int | torch.SymInt) -> object:
    if not isinstance(bound, (int, torch.SymInt)):
        return bound
    if _holds_for_some_inputs(bound > size):
        return torch.sym_min(bound, size)
    if _holds_for_some_inputs(bound < -size):
        return torch.sym_max(bound + size, 0)
    return bound


def _holds_for_some_inputs(truth: bool | torch.SymBool) -> bool:
    """For the example, but not for all."""
    if isinstance(truth, bool) or aten.is_from_the_data(truth):
        return False
    return bool(private_torch.example_value(truth)) and not aten.is_certain(truth)
