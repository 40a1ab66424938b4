"""Lists of numbers that follow a dynamic size: `[n, 3]`, `[0.5] * n` and `range(n)`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import torch

from onnxscript_ops._interface import Elements, iterables

from ..conversions import type_in_eager_mode
from ..functions_of_sizes import is_linked, item_of

if TYPE_CHECKING:
    from typing_extensions import TypeGuard


class Repeated(Elements):
    """What stands for `items * count`. Its floats are Python's, which have no dtype yet."""

    def __init__(self, items: Sequence[object], count: object, give_up: Callable[[], None]) -> None:
        def read(tensor: torch.Tensor) -> object:
            give_up()
            return tensor.tolist()

        once = tensor_of(items, torch.float64)
        counts = [item_of(count)] + [1] * (once.dim() - 1)
        super().__init__(once.repeat(counts), read, list)

    def as_a_tensor(self) -> object:
        return tensor_of(self, torch.get_default_dtype())

    def __add__(self, other: list[object]) -> object:
        return list(self) + other

    def __radd__(self, other: list[object]) -> object:
        return other + list(self)

    def __repr__(self) -> str:
        return repr(list(self))


def holds_numbers(given: object) -> bool:
    """At any depth, and nothing else."""
    if _is_a_plain_list(given):
        return len(given) > 0 and all(map(holds_numbers, given))
    return type(given) in (bool, int, float, Repeated) or is_linked(given)


def changes(given: object) -> bool:
    """Whether this number, or one in these lists, follows the input."""
    if _is_a_plain_list(given):
        return any(map(changes, given))
    if is_linked(given):
        return is_linked(item_of(given))
    return changes_in_length(given)


def changes_in_length(given: object) -> bool:
    """On any axis."""
    if _is_a_plain_list(given):
        return any(map(changes_in_length, given))
    return isinstance(given, (Repeated, iterables.CountedRange))


def tensor_of(contents: object, floats: torch.dtype) -> torch.Tensor:
    """A new one. `floats` is the dtype for Python's."""
    if _is_a_plain_list(contents):
        parts = [tensor_of(each, floats) for each in contents]
        dtype = functools.reduce(torch.promote_types, (each.dtype for each in parts))
        return torch.stack([each.to(dtype) for each in parts])
    if isinstance(contents, iterables.CountedRange):
        places = torch.arange(contents.length, dtype=torch.int64)
        return contents.item_at(places)  # type: ignore[arg-type, return-value]
    if isinstance(contents, Repeated):
        dtype = floats if contents.tensor.is_floating_point() else contents.tensor.dtype
        return contents.tensor.to(dtype).clone()
    number = item_of(contents)
    dtypes = {bool: torch.bool, int: torch.int64, float: floats}
    return torch.full((), number, dtype=dtypes[type_in_eager_mode(number)])


def _is_a_plain_list(given: object) -> TypeGuard[Sequence[object]]:
    return issubclass(type(given), (list, tuple))
