"""What one call of a model gives: its results, and what has become of the objects that it was given."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch

from .structure import Leaf, Path, is_object, leaves, objects_in, outer_leaves, snapshot

OUTPUT = "output"  # names a result that has no name of its own, and comes before a name that an input has too


class Change(NamedTuple):
    """Of a value in an argument that is no tensor."""

    path: Path
    before: object
    after: object
    is_in_place: bool  # and not in a new object of the same kind


class _Contents:
    """What an object holds at one moment."""

    def __init__(self, item: object) -> None:
        self.item = item
        self.values = {each.path: snapshot(each.item) for each in leaves(item)}
        self._versions = self._versions_now()

    def _versions_now(self) -> list[int]:
        tensors = [each for each in self.values.values() if isinstance(each, torch.Tensor)]
        return [each._version for each in tensors if not each.is_inference()]

    def has_changed(self) -> bool:
        now = _Contents(self.item).values
        if now.keys() != self.values.keys() or self._versions != self._versions_now():
            return True
        return not all(_is_the_same(self.values[path], now[path]) for path in now)


class Step:
    """Made just before the call, from the arguments by their names. `numbers` are outputs known to be no tensors.

    An argument's *successor* is what the caller would pass in its place to the next call: the argument itself if the
    model returns or changes it, or else a new object of the same kind among the results.
    """

    def __init__(self, arguments: Mapping[str, object], numbers: frozenset[Path] = frozenset()) -> None:
        outer = outer_leaves(dict(arguments))
        self._given = {each.path: _Contents(each.item) for each in outer if is_object(each.item)}
        self._argument_names = set(arguments)
        self._numbers = numbers

    def outputs(self, results: object) -> list[Leaf]:
        """The leaves of the results, and then of the arguments that have changed and are not among them."""
        waiting = {id(item): (path, item) for path, item in self._successors(results).items()}
        successors = set(waiting)
        outputs: list[Leaf] = []
        for leaf in leaves(results, is_leaf=lambda item: id(item) in successors):
            if id(leaf.item) in waiting:
                outputs += self._leaves_of_successor(*waiting.pop(id(leaf.item)))
            elif id(leaf.item) not in successors:
                outputs.append(leaf._replace(path=self._output_path(leaf.path)))
        for path, item in waiting.values():
            outputs += self._leaves_of_successor(path, item)
        return outputs

    def changes(self, results: object) -> list[Change]:
        """In the successors that fit this call's file again. One that has gained a tensor needs another file."""
        changes = []
        for path, item in self._successors(results).items():
            before = self._given[path]
            after = _Contents(item)
            tensors = self._tensor_paths(path, before)
            if tensors != self._tensor_paths(path, after):
                continue
            for inner in {**before.values, **after.values}:
                old = before.values.get(inner)
                new = after.values.get(inner)
                if inner not in tensors and not _is_the_same(old, new):
                    changes.append(Change((*path, *inner), old, new, is_in_place=item is before.item))
        return changes

    def _successors(self, results: object) -> dict[Path, object]:
        """For each object that was passed in, the one that the next call will get in its place."""
        returned = {id(each.item): each.item for each in objects_in(results)}
        given = {id(each.item) for each in self._given.values()}
        new = [item for key, item in returned.items() if key not in given]
        successors: dict[Path, object] = {}
        for path, before in self._given.items():
            if id(before.item) in returned or before.has_changed():
                successors[path] = before.item
                continue
            for place, item in enumerate(new):
                if self._is_of_the_same_kind(path, before, item):
                    successors[path] = new.pop(place)
                    break
        return successors

    def _is_of_the_same_kind(self, path: Path, before: _Contents, item: object) -> bool:
        if type(item) is not type(before.item):
            return False
        return self._tensor_paths(path, before) == self._tensor_paths(path, _Contents(item))

    def _tensor_paths(self, path: Path, contents: _Contents) -> set[Path]:
        """In a trace a size is a tensor, so a number may look like one."""
        tensors = {inner for inner, each in contents.values.items() if isinstance(each, torch.Tensor)}
        return {inner for inner in tensors if (OUTPUT, *path, *inner) not in self._numbers}

    def _leaves_of_successor(self, path: Path, item: object) -> list[Leaf]:
        """In the argument's order and under its name, so that one step's outputs feed the next."""
        places = {inner: place for place, inner in enumerate(self._given[path].values)}
        found = leaves(item)
        if all(each.path in places for each in found):
            found.sort(key=lambda each: places[each.path])
        return [Leaf((OUTPUT, *path, *each.path), each.item, is_in_an_object=True) for each in found]

    def _output_path(self, path: Path) -> Path:
        has_its_own_name = bool(path) and isinstance(path[0], str) and path[0] not in self._argument_names
        if has_its_own_name:
            return path
        return (OUTPUT, *path)


def _is_the_same(old: object, new: object) -> bool:
    if isinstance(old, np.ndarray) and isinstance(new, np.ndarray):
        return old.shape == new.shape and old.tobytes() == new.tobytes()
    is_plain = type(old) is type(new) and isinstance(old, (bool, int, float, str, set, bytearray))
    return old is new or (is_plain and old == new)
