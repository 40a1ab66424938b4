"""The lists to which each round of a loop adds a tensor, and `stack` or `cat` of those afterwards."""

from __future__ import annotations

import abc
import gc
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

# So many pieces stand, in a trial, for the rounds between the first and the last. Code that looks at the list's length,
# or at a window of it, then does something else than it has for two rounds.
FILLERS = 2**16 + 1
_Piece = TypeVar("_Piece")
Change = Callable[[torch.Tensor], torch.Tensor]


class GrowingList:
    """One of the model's lists, as the first round has left it."""

    def __init__(self, items: list[torch.Tensor], kind: type) -> None:
        self._items = items
        self._kind = kind
        self._at_first = tuple(items)
        self._grows_at_the_front = False
        self.later: tuple[torch.Tensor, ...] = ()  # what the other rounds have added, in their order

    @property
    def first(self) -> torch.Tensor:
        """What the first round has added."""
        if self._grows_at_the_front:
            return self._at_first[0]
        return self._at_first[-1]

    @property
    def pieces(self) -> tuple[torch.Tensor, ...]:
        return (self.first, *self.later)

    def notes_more(self, rounds: int) -> bool:
        """Whether each of the rounds that have just ended has added one tensor at an end, and changed nothing else."""
        if not self.later:
            self._grows_at_the_front = not _are_the_same(self._items[:-rounds], self._at_first)
        if self._grows_at_the_front:
            new = self._items[:rounds][::-1]
        else:
            new = self._items[-rounds:]
        self.later += tuple(new)
        are_tensors = all(isinstance(each, self._kind) for each in (self.first, *new))
        return len(new) == rounds and are_tensors and _are_the_same(self._items, self._whole())

    def fill(self, filler: torch.Tensor) -> None:
        self.later = (filler,) * FILLERS + self.later
        self.show_all()

    def show_all(self) -> None:
        self._items[:] = self._whole()

    def show_only_the_newest(self) -> None:
        """In the place of the first piece, where it passes for a variable that each round assigns to."""
        self._items[:] = self._at_first
        self._items[0 if self._grows_at_the_front else -1] = self.later[-1]

    def _whole(self) -> tuple[torch.Tensor, ...]:
        if self._grows_at_the_front:
            return self.later[::-1] + self._at_first
        return self._at_first + self.later


def every_list() -> list[list[Any]]:
    """That of a comprehension has no name by which to find it."""
    return [each for each in gc.get_objects() if type(each) is list]


def lists_of_tensors(lists: Iterable[list[Any]], kind: type) -> list[GrowingList]:
    """Those that have a tensor of this type at an end."""
    return [GrowingList(each, kind) for each in lists if kind in map(type, each[:1] + each[-1:])]


@dataclass(frozen=True)
class Place:
    """Of a list's pieces among the tensors that are to be joined."""

    before: Sequence[torch.Tensor]
    after: Sequence[torch.Tensor]
    is_reversed: bool

    def in_its_order(self, pieces: Sequence[_Piece]) -> list[_Piece]:
        """Those are given in the order of their rounds."""
        if self.is_reversed:
            return list(reversed(pieces))
        return list(pieces)

    def changed(self, change: Change) -> Place:
        return Place(list(map(change, self.before)), list(map(change, self.after)), self.is_reversed)


@dataclass(frozen=True, eq=False)
class Pieces(abc.ABC):
    """A growing list after its loop."""

    held: tuple[torch.Tensor, ...]  # by Python

    @property
    @abc.abstractmethod
    def are_alike(self) -> bool:
        """Whether they have one shape and dtype, for every input."""

    @property
    @abc.abstractmethod
    def can_be_stacked(self) -> bool:
        """Where their shapes differ the model fails, and so does the file."""

    @property
    @abc.abstractmethod
    def rank(self) -> int: ...

    @abc.abstractmethod
    def changed(self, change: Change) -> Pieces:
        """As if each round had made this change to its piece."""

    @abc.abstractmethod
    def _stack(self, slot: int) -> torch.Tensor:
        """Along a new first axis, in the order of their rounds."""

    @abc.abstractmethod
    def _carried_along(self, place: Place, dim: int, slot: int) -> torch.Tensor:
        """A Loop stacks only pieces of one shape, so these are joined round by round."""

    def place_among(self, tensors: Sequence[torch.Tensor]) -> Place | None:
        for is_reversed, wanted in ((False, self.held), (True, self.held[::-1])):
            for start in range(len(tensors) - len(wanted) + 1):
                end = start + len(wanted)
                if _are_the_same(tensors[start:end], wanted):
                    return Place(tensors[:start], tensors[end:], is_reversed)
        return None

    def stacked(self, place: Place, dim: int, slot: int) -> torch.Tensor:
        """`torch.stack`. `slot` is one that the loop has not used."""
        parts = [self._along_a_new_axis(place, slot)]
        if place.before:
            parts.insert(0, torch.stack(list(place.before)))
        if place.after:
            parts.append(torch.stack(list(place.after)))
        return _joined(parts, 0).movedim(0, dim).contiguous()

    def concatenated(self, place: Place, dim: int, slot: int) -> torch.Tensor:
        """`torch.cat`."""
        dim %= self.rank
        if self.are_alike:
            stacked = self._along_a_new_axis(place, slot).movedim(0, dim)
            whole = stacked.contiguous().flatten(dim, dim + 1)
        else:
            whole = self._carried_along(place, dim, slot)
        return _joined([*place.before, whole, *place.after], dim)

    def _along_a_new_axis(self, place: Place, slot: int) -> torch.Tensor:
        stacked = self._stack(slot)
        if place.is_reversed:
            return stacked.flip(0)
        return stacked


def _joined(parts: list[torch.Tensor], dim: int) -> torch.Tensor:
    if len(parts) == 1:
        return parts[0]
    return torch.cat(parts, dim)


def _are_the_same(first: Sequence[object], second: Sequence[object]) -> bool:
    return len(first) == len(second) and all(one is other for one, other in zip(first, second))
