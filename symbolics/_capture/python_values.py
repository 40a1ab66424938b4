"""What Python holds and learns beside the graph, by which one branch could act on a later one unseen."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Hashable, Mapping, Sequence
from types import FrameType, MethodType

import numpy as np
import torch

from onnxscript_ops._interface import SEEN_IN_THE_GRAPH, leaves_with_closures, structure, variables_of

from .shared_variables import SharedVariables
from .stack import Stack

_IN_THE_GRAPH = object()
_HOOKS = {name for name in vars(torch.nn.Module()) if "hooks" in name}  # to which each capture adds its own
_Leaves = dict[tuple[Hashable, ...], object]  # of one variable, by their paths
_Variables = dict[str, _Leaves]


class SwitchLog:
    """Of one run. `watched` are the switches, by their order, at which it takes the Python values."""

    def __init__(self, watched: Collection[int]) -> None:
        self._watched = watched
        self._shared = SharedVariables()
        self.clear()

    def clear(self) -> None:
        self.switches_met = 0
        self.values: dict[int, PythonValues] = {}
        # How each constant tensor that Python has read was made, by the place and the count of switches before it.
        self.constants: dict[tuple[Stack, int], list[Hashable]] = {}

    def around_the_run(self) -> contextlib.AbstractContextManager[None]:
        if self._watched:
            return self._shared.collecting()
        return contextlib.nullcontext()

    def note_a_switch(self, frames: Sequence[FrameType]) -> None:
        if self.switches_met in self._watched:
            self.values[self.switches_met] = PythonValues(frames, self._shared)
        self.switches_met += 1

    def note_a_constant(self, stack: Stack, recipe: Hashable) -> None:
        self.constants.setdefault((stack, self.switches_met), []).append(recipe)

    def note_the_end(self) -> None:
        for values in self.values.values():
            values.note_the_end()


class PythonValues:
    """Those of some frames and the shared variables at one moment of a run, and once more at its end."""

    def __init__(self, frames: Sequence[FrameType], shared: SharedVariables) -> None:
        self._frames = frames
        self._shared = shared
        self._seen = self._now()

    def _now(self) -> list[_Variables]:
        scopes = [self._shared.now(), *map(variables_of, self._frames)]
        return [_opened(variables) for variables in scopes]

    def note_the_end(self) -> None:
        """A list that a comprehension was still making has a name by now."""
        self._seen += self._now()
        self._frames = ()

    def are_like(self, other: PythonValues) -> bool:
        """A variable that only one side has assigned does not count, since reading it on the other would raise."""
        for own, theirs in zip(self._seen, other._seen):
            for name in own.keys() & theirs.keys():
                if not _have_equal_leaves(own[name], theirs[name]):
                    return False
        return True


def _opened(variables: Mapping[str, object]) -> _Variables:
    """Each by itself, so that `expert` does not hide one of `self.experts`."""
    opened = {}
    for name, value in variables.items():
        holdings = leaves_with_closures({name: value})
        opened[name] = {path: _kept(item) for path, item in holdings if _HOOKS.isdisjoint(path)}
    return opened


def _kept(item: object) -> object:
    if isinstance(item, SEEN_IN_THE_GRAPH):
        return _IN_THE_GRAPH
    if isinstance(item, MethodType):  # whose object torch.export may have wrapped anew
        return item.__func__
    return structure.snapshot(item)


def _have_equal_leaves(own: _Leaves, theirs: _Leaves) -> bool:
    if own.keys() != theirs.keys():
        return False
    return all(_are_equal(item, theirs[path]) for path, item in own.items())


def _are_equal(one: object, other: object) -> bool:
    if one is other:
        return True
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        return np.array_equal(one, other)
    if type(one) is not type(other):
        return False
    if isinstance(one, np.generic):
        return bool(one == other)
    return (one == other) is True  # an object's own `==` may give anything
