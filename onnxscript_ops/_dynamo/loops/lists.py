"""The lists to which each round of a loop adds a tensor, and `stack` or `cat` of those afterwards."""

from __future__ import annotations

import gc
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from .. import private_torch
from . import markers
from .markers import Label

# So many pieces stand, in a trial, for the rounds between the first and the last. Code that looks at the list's length,
# or at a window of it, then does something else than it has for two rounds.
FILLERS = 2**16 + 1


class GrowingList:
    """One of the model's lists, as the first round has left it."""

    def __init__(self, items: list[torch.Tensor]) -> None:
        self._items = items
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

    def notes_one_more(self) -> bool:
        """Whether the round that has just ended has added one tensor at an end, and changed nothing else."""
        if not self.later:
            self._grows_at_the_front = not _are_the_same(self._items[:-1], self._at_first)
        if self._grows_at_the_front:
            new = self._items[:1]
        else:
            new = self._items[-1:]
        self.later += tuple(new)
        is_a_tensor = private_torch.is_stand_in(self.first) and all(map(private_torch.is_stand_in, new))
        return bool(new) and is_a_tensor and _are_the_same(self._items, self._whole())

    def fill(self, filler: torch.Tensor) -> None:
        self.later = (filler,) * FILLERS + self.later
        self.show_all()

    def show_all(self) -> None:
        self._items[:] = self._whole()

    def show_only_the_first(self) -> None:
        self._items[:] = self._at_first

    def _whole(self) -> tuple[torch.Tensor, ...]:
        if self._grows_at_the_front:
            return self.later[::-1] + self._at_first
        return self._at_first + self.later


def lists_of_tensors(kind: type) -> list[GrowingList]:
    """All that have a tensor of this type at an end. That of a comprehension has no name by which to find it."""
    lists = [each for each in gc.get_objects() if type(each) is list]
    return [GrowingList(each) for each in lists if kind in map(type, each[:1] + each[-1:])]


@dataclass(frozen=True)
class Place:
    """Of a list's pieces among the tensors that are to be joined."""

    before: Sequence[torch.Tensor]
    after: Sequence[torch.Tensor]
    is_reversed: bool


@dataclass(frozen=True, eq=False)
class Pieces:
    """A growing list after its loop."""

    held: tuple[torch.Tensor, ...]  # by Python
    first: torch.Tensor
    each_later: torch.Tensor  # a value of the body
    loop: int
    count: torch.SymInt

    def place_among(self, tensors: Sequence[torch.Tensor]) -> Place | None:
        for is_reversed, wanted in ((False, self.held), (True, self.held[::-1])):
            for start in range(len(tensors) - len(wanted) + 1):
                end = start + len(wanted)
                if _are_the_same(tensors[start:end], wanted):
                    return Place(tensors[:start], tensors[end:], is_reversed)
        return None

    @property
    def are_alike(self) -> bool:
        return private_torch.are_of_one_form(self.first, self.each_later)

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
        dim %= self.first.dim()
        if self.are_alike:
            stacked = self._along_a_new_axis(place, slot).movedim(0, dim)
            whole = stacked.contiguous().flatten(dim, dim + 1)
        else:
            whole = self._carried_along(place, dim, slot)
        return _joined([*place.before, whole, *place.after], dim)

    def _along_a_new_axis(self, place: Place, slot: int) -> torch.Tensor:
        markers.mark(self.first, Label(markers.FIRST, self.loop, slot))
        stacked = markers.mark(self.each_later, Label(markers.STACK, self.loop, slot), count=self.count)
        if place.is_reversed:
            return stacked.flip(0)
        return stacked

    def _carried_along(self, place: Place, dim: int, slot: int) -> torch.Tensor:
        """A Loop stacks only pieces of one shape, so these are joined round by round."""
        so_far = markers.mark(self.first, Label(markers.ENTER, self.loop, slot), open_axis=dim)
        parts = [so_far, self.each_later]
        if place.is_reversed:
            parts.reverse()
        return markers.mark(torch.cat(parts, dim), Label(markers.LEAVE, self.loop, slot), open_axis=dim)


def _joined(parts: list[torch.Tensor], dim: int) -> torch.Tensor:
    if len(parts) == 1:
        return parts[0]
    return torch.cat(parts, dim)


def _are_the_same(first: Sequence[object], second: Sequence[object]) -> bool:
    return len(first) == len(second) and all(one is other for one, other in zip(first, second))
