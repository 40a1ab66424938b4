"""`mask[row, :length] = 1` with a tensor for `length`, which torch.export takes only for reading."""

from __future__ import annotations

import torch

from .. import private_torch


def with_numbers_for_bounds(index: object) -> object:
    if type(index) is tuple:
        return tuple(map(with_numbers_for_bounds, index))
    if type(index) is slice:
        return slice(_as_a_number(index.start), _as_a_number(index.stop), index.step)
    return index


def _as_a_number(bound: object) -> object:
    if isinstance(bound, torch.Tensor) and private_torch.is_stand_in(bound) and not bound.is_floating_point():
        return bound.item()
    return bound
