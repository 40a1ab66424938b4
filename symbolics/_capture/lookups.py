"""Turning a lookup by a number that varies into questions.

    if token.item() in self.stop_ids:        asks     token == 2, and then token == 7

A set or a dict compares a key only with those of the same hash, so nobody hears of a miss. We therefore ask whether
the number is one of the keys within reach. A key of another table costs a run, and changes nothing in the file.

A cache is no table, since a miss computes what a hit would find. It shows itself by changing during the run.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from types import FrameType

import torch

from . import reach
from .reach import Table

_MOST_KEYS = 64


@dataclass(frozen=True)
class Lookup:
    """One that has found none of these keys."""

    keys: Sequence[float] = ()
    is_by_hash: bool = False

    def unlike_any_key(self, number: torch.Tensor) -> torch.Tensor:
        """The example's number, or a trial's, may be one that the answers have ruled out."""
        if self.keys and number.item() in self.keys:
            return torch.full_like(number, math.floor(max(self.keys)) + 1)
        return number


class Lookups:
    """What all the runs of one model learn of its sets and dicts."""

    def __init__(self) -> None:
        self._is_a_table: dict[Hashable, bool] = {}  # by a function, and the names that lead to it there
        self._first_keys: dict[int, tuple[Table, list[object]]] = {}  # in this run, by their holder's id
        self._undecided: list[tuple[Hashable, Table]] = []

    def keys_for(self, frame: FrameType, as_text: bool) -> list[float]:
        """The numbers that this frame may find in a table, by their hash or as a part of a text."""
        if as_text:  # a key is often spelled some lines before its use
            keys = self._keys_of_tables(frame, reach.names_in_the_function(frame))
            numbers = reach.numbers_in_texts(keys)
        else:
            keys = self._keys_of_tables(frame, reach.names_in_the_statement(frame))
            numbers = reach.numbers_in([*reach.literal_keys(frame), *keys])
        if len(numbers) > _MOST_KEYS:
            return []
        return numbers

    def learn_from_the_run(self) -> bool:
        """Returns whether it has shown a new table, whose keys it has not been asked about."""
        caches = {name for name, holder in self._undecided if self._has_changed(holder)}
        names = {name for name, _ in self._undecided}
        self._is_a_table.update({name: name not in caches for name in names})
        self._undecided = []
        self._first_keys = {}
        return bool(names - caches)

    def _keys_of_tables(self, frame: FrameType, names: Collection[str]) -> list[object]:
        keys: list[object] = []
        for path, holder in reach.tables_named(frame, names):
            if len(holder) > _MOST_KEYS:
                continue
            name = frame.f_code, path
            if id(holder) not in self._first_keys:
                self._first_keys[id(holder)] = holder, list(holder)
            if self._is_a_table.get(name):
                keys += holder
            elif name not in self._is_a_table and _may_be_by_number(holder):
                self._undecided.append((name, holder))
        return keys

    def _has_changed(self, holder: Table) -> bool:
        _, before = self._first_keys[id(holder)]
        return list(map(id, before)) != list(map(id, holder))


def _may_be_by_number(keys: Table) -> bool:
    return bool(reach.numbers_in(keys) or reach.numbers_in_texts(keys))
