"""The ranges and lists in an index that follow the input, as tensors.

    scores[range(batch), labels]
    x[:, [0, steps - 1]]

PyTorch reads their numbers before any operator is called, so an exporter keeps only the example's.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from .._core.questions import StandIn
from .._objects.structure import SYMBOLIC
from . import number_lists
from .iterables import Indices, holds_a_loops_numbers, tensor_behind

if TYPE_CHECKING:
    from typing_extensions import TypeGuard

Changes = Callable[[torch.Tensor], bool]  # whether its value may be another for another input
TAKE_AN_INDEX = (torch.Tensor.__getitem__, torch.Tensor.__setitem__)
_INDEX_DTYPES = (torch.int64, torch.int32, torch.bool)


def with_tensors(function: object, args: Sequence[object], changes: Changes) -> Sequence[object]:
    """The arguments of a torch function."""
    if function is torch.as_tensor and args and type(args[0]) is Indices:
        return _as_a_tensor(args[0]), *args[1:]
    if function not in TAKE_AN_INDEX:
        return args
    tensor, index, *value = args
    parts = _parts_of(index)
    are_linked = [_is_linked(each, changes) for each in parts]
    if not any(are_linked):
        return args
    own_parts = tuple(_as_a_tensor(each) if is_linked else each for each, is_linked in zip(parts, are_linked))
    return tensor, own_parts, *value


def with_bool_masks(args: Sequence[object]) -> Sequence[object]:
    """The arguments of `__getitem__` or `__setitem__`. Old code has masks of bytes, which the exporters misread."""
    tensor, index, *value = args
    parts = index if type(index) is tuple else (index,)
    if not any(map(_is_of_bytes, parts)):
        return args
    own_parts = tuple(each.bool() if _is_of_bytes(each) else each for each in parts)
    return tensor, own_parts, *value


def _is_of_bytes(part: object) -> TypeGuard[torch.Tensor]:
    return isinstance(part, torch.Tensor) and part.dtype == torch.uint8


def _parts_of(index: object) -> Sequence[object]:
    """A list is taken for a tuple if it holds more than numbers."""
    if type(index) is tuple:
        return index
    if type(index) is not list or holds_a_loops_numbers(index):
        return [index]
    holds_only_numbers = all(isinstance(each, (int, np.integer, *SYMBOLIC)) for each in index)
    return [index] if holds_only_numbers else index


def _is_linked(part: object, changes: Changes) -> bool:
    if holds_a_loops_numbers(part):
        return part[0].dim() == 0
    if type(part) is list or type(part) is tuple:
        leaves = list(number_lists.leaves(part))
        return all(map(_is_a_whole_number, leaves)) and any(_changes(each, changes) for each in leaves)
    tensor = tensor_behind(part)
    if tensor is None:
        return type(part) is Indices
    # PyTorch may take a list of lists for one index to each axis.
    return isinstance(part, np.ndarray) or tensor.dim() == 1


def _is_a_whole_number(leaf: object) -> bool:
    if isinstance(leaf, torch.Tensor):
        return leaf.dtype in _INDEX_DTYPES
    return isinstance(leaf, (int, np.integer)) or type(leaf).__name__ in ("SymInt", "SymBool")


def _is_a_truth(leaf: object) -> bool:
    if isinstance(leaf, torch.Tensor):
        return leaf.dtype == torch.bool
    return isinstance(leaf, bool) or type(leaf).__name__ == "SymBool"


def _changes(number: object, changes: Changes) -> bool:
    if isinstance(number, torch.Tensor):
        return changes(number)
    return not isinstance(number, (int, np.integer)) or issubclass(type(number), StandIn)


def _as_a_tensor(part: object) -> object:
    if type(part) is Indices:
        count: Any = part.length
        if issubclass(type(count), StandIn):
            count = count.tensor
        return torch.arange(count)
    tensor = tensor_behind(part)
    if tensor is not None:
        return tensor
    is_a_mask = all(map(_is_a_truth, number_lists.leaves(part)))
    return number_lists.as_a_tensor(part, torch.bool if is_a_mask else torch.int64)
