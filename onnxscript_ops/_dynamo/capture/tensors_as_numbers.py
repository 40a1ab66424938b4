"""Tensors that stand for whole numbers, in the places where torch.export fails on them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import torch

from ..._core import aten
from ..._core.writes import written_tensors
from .. import private_torch

Call = Callable[[Sequence[object], Mapping[str, object]], object]


def as_given_or_copied(call: Call, name: str, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
    """`torch.ones(lengths[i])`: torch cannot read a size from an element whose place in memory is symbolic."""
    try:
        return call(args, kwargs)
    except RuntimeError as error:
        written = written_tensors(name, args, kwargs)
        if not private_torch.is_about_a_symbolic_layout(error) or any(map(_has_a_symbolic_place, written)):
            raise
    copied_args = tuple(map(_copied, args))
    copied_kwargs = {name: _copied(each) for name, each in kwargs.items()}
    return call(copied_args, copied_kwargs)


def _has_a_symbolic_place(given: object) -> bool:
    if not isinstance(given, torch.Tensor) or given.dim() > 0:
        return False
    return aten.is_symbolic(given.storage_offset())


def _copied(given: object) -> object:
    if type(given) is tuple or type(given) is list:
        return type(given)(map(_copied, given))
    if isinstance(given, torch.Tensor) and _has_a_symbolic_place(given):
        return given.clone()
    return given


def needs_numbers_for_bounds(function: object) -> bool:
    """In `mask[row, :length]`, torch.export takes a tensor for `length` only for reading, and from torch 2.13."""
    if function is torch.Tensor.__getitem__:
        return (2, 11) <= aten.torch_version() < (2, 13)  # older versions may not slice by that number either
    return function is torch.Tensor.__setitem__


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
