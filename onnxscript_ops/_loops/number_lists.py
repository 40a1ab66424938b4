"""The lists to which each round of a loop adds a Python number, or a list of them.

    torch.LongTensor([(length - 1) // 2 for length in lengths.tolist()])

After each round its number is replaced by a tensor, so that the list is rolled as any list of tensors is.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from .._core.questions import LinkedNumber, StandIn
from .iterables import TensorInDisguise
from .lists import GrowingList


class GrowingNumbers(GrowingList):
    """The first round has left one item in the list."""

    def __init__(self, items: list[Any], kind: type) -> None:
        super().__init__(items, kind)
        self._first_numbers = _apart_from_variables(items[0])
        self._dtype = torch.int64
        self._numbers: dict[int, object] = {}  # by the ids of the tensors in their places

    def notes_more(self, rounds: int) -> bool:
        """Only numbers that follow the input count, which sets the model's lists apart from the exporter's own."""
        new = self._items[len(self.pieces) :]
        if len(new) != rounds or self._items[0] is not self.first or not all(map(_are_linked_numbers, new)):
            return False
        if not self.later:
            if any(map(_is_a_float, leaves([self.first, *new]))):
                self._dtype = torch.float64
            self._items[0] = self._in_place_of(self.first, made_of=self._first_numbers)
            self._at_first = (self._items[0],)
        self._items[-rounds:] = [self._in_place_of(each, made_of=each) for each in new]
        return super().notes_more(rounds)

    def give_back(self) -> None:
        """The model may keep the list."""
        items: list[Any] = self._items
        items[:] = [self._numbers.get(id(each), each) for each in items]

    def _in_place_of(self, item: object, made_of: object) -> torch.Tensor:
        tensor = as_a_tensor(made_of, self._dtype)
        self._numbers[id(tensor)] = item
        return tensor


def among(lists: Iterable[list[object]], kind: type) -> list[GrowingList]:
    """Those that may turn out to be such lists."""
    return [GrowingNumbers(each, kind) for each in lists if len(each) == 1 and _are_numbers(each[0])]


def leaves(item: Any, depth: int = 4) -> Iterator[object]:
    """The depth is limited, since any list of the process comes here, and one may hold itself."""
    if type(item) in (list, tuple) and item and depth:
        for each in item:
            yield from leaves(each, depth - 1)
    else:
        yield item


def _apart_from_variables(item: object) -> object:
    """A variable may hold the same number, whose tensor then stands for what each round is handed."""
    if type(item) is list or type(item) is tuple:
        return list(map(_apart_from_variables, item))
    if isinstance(item, LinkedNumber):
        return item.with_its_own_tensor()
    return item


def _are_numbers(item: object) -> bool:
    return all(type(each) in (int, float) or _is_linked(each) for each in leaves(item))


def _are_linked_numbers(item: object) -> bool:
    return _are_numbers(item) and any(map(_is_linked, leaves(item)))


def _is_linked(leaf: object) -> bool:
    """A number, or a stand-in for a list of them."""
    if issubclass(type(leaf), StandIn):
        return isinstance(leaf, (int, float)) or (isinstance(leaf, list) and isinstance(leaf, TensorInDisguise))
    return type(leaf) in (torch.SymInt, torch.SymFloat)


def _is_a_float(leaf: object) -> bool:
    if isinstance(leaf, TensorInDisguise):
        return leaf.tensor.is_floating_point()
    return isinstance(leaf, (float, torch.SymFloat))


def as_a_tensor(numbers: Any, dtype: torch.dtype) -> torch.Tensor:
    if type(numbers) in (list, tuple):
        return torch.stack([as_a_tensor(each, dtype) for each in numbers])
    if issubclass(type(numbers), StandIn):
        return numbers.tensor.to("cpu", dtype, copy=True)
    if isinstance(numbers, torch.Tensor):  # with one element
        return numbers.reshape(()).to("cpu", dtype)
    return torch.full((), numbers, dtype=dtype, device="cpu")
