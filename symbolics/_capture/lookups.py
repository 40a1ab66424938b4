"""Turning a lookup by a number that varies into questions.

    if token.item() in self.stop_ids:        asks     token == 2, and then token == 7

A set or a dict compares a key only with those of the same hash, so nobody hears of a miss. We therefore ask whether
the number is one of the keys within reach. A key of another table costs a run, and changes nothing in the file.
Where the keys are out of reach, or too many, the lookup is blind, and the number gets a guard. On dynamo, torch's
own error stands.

A cache is no table, since a miss computes what a hit would find. It shows itself by changing during the run, or if it
is out of reach, by a key that is stored after the lookup.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from types import FrameType

import torch

from onnxscript_ops._interface import KeyForm

from . import reach, statements
from .reach import Dict, Path, Table

_MOST_KEYS = 64
_Entries = list[tuple[object, object]]


@dataclass(frozen=True)
class Lookup:
    """One that has found none of these keys."""

    keys: Sequence[float] = ()
    is_by_hash: bool = False
    is_blind: bool = False  # so that it may find others

    def unlike_any_key(self, number: torch.Tensor) -> torch.Tensor:
        """The example's number, or a trial's, may be one that the answers have ruled out."""
        if self.keys and number.item() in self.keys:
            return torch.full_like(number, math.floor(max(self.keys)) + 1)
        return number


_BLIND = Lookup(is_by_hash=True, is_blind=True)


class Lookups:
    """What all the runs of one model learn of its sets and dicts."""

    def __init__(self) -> None:
        # By a function, and the names that lead to it there. One that is out of reach goes by the line of its lookup.
        self._is_a_table: dict[Hashable, bool] = {}
        self._first_keys: dict[int, tuple[Table, list[object]]] = {}  # in this run, by their holder's id
        self._undecided: list[tuple[Hashable, Table]] = []
        self._out_of_reach: set[Hashable] = set()  # and undecided
        self._first_entries: dict[int, tuple[Dict, _Entries]] = {}  # of the dicts that may get a symbol, by their id
        self._first_members: dict[int, tuple[set[object], list[object]]] = {}  # likewise of sets, for traced sizes

    def made_by(self, frame: FrameType, form: KeyForm) -> Lookup:
        if form is KeyForm.TEXT:
            return self._by_text(frame)
        if form is KeyForm.HASH:
            return self._by_hash(frame)
        return self._by_symbol(frame)

    def _by_text(self, frame: FrameType) -> Lookup:
        """A key is often spelled some lines before its use, and most texts are no keys at all."""
        named = reach.tables_named(frame, reach.names_in_the_function(frame))
        small = [(path, holder) for path, holder in named if len(holder) <= _MOST_KEYS]
        keys = self._keys_of_tables(frame, small)
        numbers = reach.numbers_in_texts([*keys, *reach.attributes_to_spell(frame)])
        if len(numbers) > _MOST_KEYS:
            return Lookup()
        return Lookup(numbers)

    def _by_hash(self, frame: FrameType) -> Lookup:
        if statements.stores_a_key(frame):
            self._is_a_table.update(dict.fromkeys(self._out_of_reach, False))
            self._out_of_reach = set()
        for holder in reach.lasting_tables(frame):
            if isinstance(holder, set):
                self._first_members.setdefault(id(holder), (holder, list(holder)))
        named = reach.tables_named(frame, statements.names_in(frame))
        keys = self._keys_of_tables(frame, named)
        numbers = reach.numbers_in([*reach.literal_keys(frame), *keys])
        if len(numbers) > _MOST_KEYS or self._is_a_table_out_of_reach(frame):
            return _BLIND
        return Lookup(numbers, is_by_hash=True)

    def _by_symbol(self, frame: FrameType) -> Lookup:
        """There is no graph of PyTorch's to keep, so a cache's keys are asked about too."""
        if not reach.has_a_table(frame):
            return _BLIND
        lasting = [] if reach.has_a_set(frame) else reach.lasting_tables(frame)
        caches = [holder for holder in lasting if isinstance(holder, dict)]
        only_reads = statements.tolerates_a_miss(frame)
        tables = [holder for _, holder in reach.tables_named(frame, statements.names_in(frame))]
        keys = [key for holder in tables for key in reach.keys_of(holder) if not _holds_a_symbol(key)]
        numbers = reach.numbers_in([*reach.literal_keys(frame), *keys])
        # We could not take a capture's tensors out of a function's cache.
        if len(numbers) > _MOST_KEYS or reach.has_a_cached_function(frame):
            return _BLIND
        for holder in caches:
            self._first_entries.setdefault(id(holder), (holder, list(dict.items(holder))))
        return Lookup(numbers, is_by_hash=True, is_blind=not caches and not only_reads)

    def restore_caches(self) -> bool:
        """Returns whether one has changed."""
        changed = [(holder, first) for holder, first in self._first_entries.values() if not _holds(holder, first)]
        for holder, entries in changed:
            holder.clear()
            holder.update(dict(entries))
        sets = [(holder, first) for holder, first in self._first_members.values() if not _has_members(holder, first)]
        for members, first in sets:
            members.clear()
            members.update(first)
        return bool(changed or sets)

    def learn_from_the_run(self) -> bool:
        """Returns whether it has shown a new table, whose keys it has not been asked about."""
        caches = {name for name, holder in self._undecided if self._is_a_cache(holder)}
        names = {name for name, _ in self._undecided} | self._out_of_reach
        self._is_a_table.update({name: name not in caches for name in names})
        self._undecided = []
        self._out_of_reach = set()
        self._first_keys = {}
        return bool(names - caches)

    def _keys_of_tables(self, frame: FrameType, named: Iterable[tuple[Path, Table]]) -> list[object]:
        keys: list[object] = []
        for path, holder in named:
            name = frame.f_code, path
            if id(holder) not in self._first_keys:
                self._first_keys[id(holder)] = holder, reach.keys_of(holder)
            if self._is_a_table.get(name):
                keys += reach.keys_of(holder)
            elif name not in self._is_a_table and _may_be_by_number(reach.keys_of(holder)):
                self._undecided.append((name, holder))
        return keys

    def _is_a_table_out_of_reach(self, frame: FrameType) -> bool:
        if not statements.tolerates_a_miss(frame) or reach.has_a_table(frame):
            return False
        name = frame.f_code, frame.f_lineno
        if name not in self._is_a_table:
            self._out_of_reach.add(name)
        return self._is_a_table.get(name, False)

    def _is_a_cache(self, holder: Table) -> bool:
        if isinstance(holder, defaultdict):  # which changes at every miss, whatever its keys are for
            return False
        _, before = self._first_keys[id(holder)]
        return list(map(id, before)) != list(map(id, reach.keys_of(holder)))


def _may_be_by_number(keys: Table) -> bool:
    return bool(reach.numbers_in(keys) or reach.numbers_in_texts(keys))


def _holds(holder: Dict, entries: _Entries) -> bool:
    now = [(id(key), id(item)) for key, item in dict.items(holder)]
    return now == [(id(key), id(item)) for key, item in entries]


def _has_members(holder: set[object], members: list[object]) -> bool:
    return set(map(id, holder)) == set(map(id, members))


def _holds_a_symbol(key: object) -> bool:
    if isinstance(key, (tuple, frozenset)):
        return any(map(_holds_a_symbol, key))
    return type(key) is torch.SymInt
