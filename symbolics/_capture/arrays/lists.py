"""Lists that follow a dynamic size: `[n, 3]`, `[0.5] * n`, `[x] * n` and `range(n)`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import torch

from onnxscript_ops._interface import iterables

from ..conversions import is_symbolic, type_in_eager_mode
from ..functions_of_sizes import is_linked, item_of
from .elements import Elements

if TYPE_CHECKING:
    from typing_extensions import TypeGuard


class Repeated(Elements):
    """What stands for `items * count`. Its floats are Python's, which have no dtype yet."""

    def __init__(self, items: Sequence[object], count: object, give_up: Callable[[], None]) -> None:
        once = tensor_of(items, torch.float64)
        counts = [_at_least_zero(count)] + [1] * (once.dim() - 1)
        super().__init__(once.repeat(counts), give_up)


def _at_least_zero(count: Any) -> int:
    """Python repeats a list no times for a negative count."""
    if is_symbolic(count):
        return cast(int, torch.sym_max(count, 0))
    return cast(int, torch.full((), count, dtype=torch.int64).clamp(min=0).item())


class RepeatedTensors(Sequence):
    """What stands for `items * count`, on its way to `torch.cat` or `torch.stack`."""

    def __init__(self, items: Sequence[torch.Tensor], count: object, give_up: Callable[[], None]) -> None:
        self.items = list(items)
        self.times = item_of(count)
        self._give_up = give_up

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    @classmethod
    def __torch_function__(cls, function: Callable[..., object], *_: object, **__: object) -> object:
        """With this, torch lets the call reach the watcher."""
        return NotImplemented

    def _plain(self) -> list[torch.Tensor]:
        self._give_up()
        return self.items * int(self.times)

    def __len__(self) -> int:
        return len(self._plain())

    def __getitem__(self, place: Any) -> Any:
        return self._plain()[place]

    def __eq__(self, other: object) -> bool:
        return self._plain() == other


def holds_numbers(given: object) -> bool:
    """At any depth, and nothing else."""
    if _is_a_plain_list(given):
        return len(given) > 0 and all(map(holds_numbers, given))
    if has_a_dtype_of_its_own(given):
        return False
    return type(given) in (bool, int, float, Elements, Repeated) or is_linked(given)


def holds_tensors(given: object) -> bool:
    """Whether it is a list with one, at any depth."""
    if not _is_a_plain_list(given):
        return False
    return any(isinstance(each, torch.Tensor) or holds_tensors(each) for each in given)


def has_a_dtype_of_its_own(given: object) -> bool:
    """Whether it is or holds such a tensor. One of int64 may be a traced size, and is promoted as Python's int is."""
    if iterables.holds_a_loops_numbers(given):
        return False
    if _is_a_plain_list(given):
        return any(map(has_a_dtype_of_its_own, given))
    return isinstance(given, torch.Tensor) and given.dtype != torch.int64


def changes(given: object) -> bool:
    """Whether this number, or one in these lists, follows the input."""
    if iterables.has_grown_in_a_loop(given):  # NumPy would keep the axes of its tensors
        return iterables.holds_a_loops_numbers(given) or given[0].dim() == 0
    if _is_a_plain_list(given):
        return any(map(changes, given))
    if is_linked(given):
        return is_linked(item_of(given))
    return changes_in_length(given)


def changes_in_length(given: object) -> bool:
    """On any axis."""
    if iterables.has_grown_in_a_loop(given):
        return True
    if _is_a_plain_list(given):
        return any(map(changes_in_length, given))
    return isinstance(given, (Elements, iterables.CountedRange))


def tensor_of(contents: object, floats: torch.dtype) -> torch.Tensor:
    """A new one. `floats` is the dtype for Python's."""
    numbers = iterables.tensor_behind(contents) if isinstance(contents, list) else None
    if numbers is not None:
        dtype = floats if numbers.is_floating_point() else numbers.dtype
        return numbers.to(dtype).clone()
    if iterables.has_grown_in_a_loop(contents):  # each tensor has one element
        return iterables.of_all_rounds(contents).detach().reshape(-1)
    if _is_a_plain_list(contents):
        parts = [tensor_of(each, floats) for each in contents]
        dtype = functools.reduce(torch.promote_types, (each.dtype for each in parts))
        devices = {each.device for each in parts}
        if len(devices) > 1:  # a number beside an element of a tensor on a GPU
            parts = [each.cpu() for each in parts]
        return torch.stack([each.to(dtype) for each in parts])
    of_a_range = iterables.take_the_numbers(contents)
    if of_a_range is not None:
        return of_a_range
    if isinstance(contents, torch.Tensor):
        return contents.detach().reshape(()).clone()
    dtypes = {bool: torch.bool, int: torch.int64, float: floats}
    return torch.full((), contents, dtype=dtypes[type_in_eager_mode(contents)])  # type: ignore[call-overload]


def _is_a_plain_list(given: object) -> TypeGuard[Sequence[object]]:
    return issubclass(type(given), (list, tuple))
