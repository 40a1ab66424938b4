"""What the model's running functions hold beside tensors, by which one branch could act on a later one unseen."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from types import FrameType, MethodType

import numpy as np
import torch

from onnxscript_ops._interface import SEEN_IN_THE_GRAPH, leaves_with_closures, structure, variables_of

_IN_THE_GRAPH = object()
_HOOKS = {name for name in vars(torch.nn.Module()) if "hooks" in name}  # to which each capture adds its own
_Leaves = dict[tuple[Hashable, ...], object]  # of one variable, by their paths
_Variables = dict[str, _Leaves]


class PythonValues:
    """Those of some frames at one moment of a run, and once more at its end."""

    def __init__(self, frames: Sequence[FrameType]) -> None:
        self._frames = frames
        self._seen = [_variables_in(frame) for frame in frames]

    def note_the_end(self) -> None:
        """A list that a comprehension was still making has a name by now."""
        self._seen += [_variables_in(frame) for frame in self._frames]
        self._frames = ()

    def are_like(self, other: PythonValues) -> bool:
        """A variable that only one side has assigned does not count, since reading it on the other would raise."""
        for own, theirs in zip(self._seen, other._seen):
            for name in own.keys() & theirs.keys():
                if not _have_equal_leaves(own[name], theirs[name]):
                    return False
        return True


def _variables_in(frame: FrameType) -> _Variables:
    """Each is opened by itself, so that `expert` does not hide one of `self.experts`."""
    variables = {}
    for name, value in variables_of(frame).items():
        holdings = leaves_with_closures({name: value})
        variables[name] = {path: _kept(item) for path, item in holdings if _HOOKS.isdisjoint(path)}
    return variables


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
