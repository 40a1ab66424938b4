"""What the function around a loop can reach between two rounds. That is all that one round can tell the next."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Generic, TypeVar

import torch

from .._core.locations import is_the_users
from .._core.questions import LinkedNumber, StandIn
from .._objects.holdings import Holding, leaves
from .._objects.structure import SYMBOLIC

# Whatever these hand on from one round to the next shows in the graph.
SEEN_IN_THE_GRAPH = (torch.Tensor, *SYMBOLIC, StandIn, slice, types.FunctionType)
_COMPARED_BY_VALUE = (int, float, str, torch.device)
Node = TypeVar("Node")  # what stands for a tensor in the exporter's graph


class Variables(Generic[Node]):
    def __init__(self, frame: types.FrameType, node_of: Callable[[torch.Tensor], Node | None]) -> None:
        self._holdings = {each.path: each for each in leaves_with_closures(variables_of(frame))}
        self.tensors: dict[Hashable, torch.Tensor] = {}  # that the graph has, by their paths
        self.nodes: dict[Hashable, Node] = {}
        self.symbols: dict[Hashable, torch.SymInt] = {}
        for path, item in self._holdings.values():
            if type(item) is torch.SymInt:
                self.symbols[path] = item
            if isinstance(item, LinkedNumber):
                item = item.tensor
            if isinstance(item, torch.Tensor) and (node := node_of(item)) is not None:
                self.tensors[path] = item
                self.nodes[path] = node

    def first_change_since(self, earlier: Variables) -> str:
        """The name of something that is no tensor and may be different in each round. Empty if there is none."""
        for path, holding in {**earlier._holdings, **self._holdings}.items():
            is_in_both = path in earlier._holdings and path in self._holdings
            if not is_in_both or _has_changed(earlier._holdings[path], holding):
                return holding.name
        return ""


def variables_of(frame: types.FrameType) -> dict[str, object]:
    """Its own, and the globals that it names."""
    named = {name: frame.f_globals[name] for name in frame.f_code.co_names if name in frame.f_globals}
    # A comprehension keeps its own iterator under a name that begins with a dot.
    own = {name: each for name, each in frame.f_locals.items() if not name.startswith(".")}
    return {**named, **own}


def leaves_with_closures(variables: Mapping[str, object]) -> list[Holding]:
    """Their leaves, and those of what the functions among them have closed over."""
    found = list(leaves(variables))
    opened = set[int]()
    for path, item in found:
        if type(item) is types.FunctionType and id(item) not in opened and is_the_users(item.__code__.co_filename):
            opened.add(id(item))
            found += [Holding(path + each.path, each.item) for each in leaves(_closure_of(item))]
    return found


def _closure_of(function: types.FunctionType) -> dict[str, object]:
    contents = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # it has not been assigned yet
            contents[name] = cell.cell_contents
    return contents


def _has_changed(before: Holding, after: Holding) -> bool:
    if issubclass(type(after.item), Iterator):  # whose place we cannot see
        return True
    if before.item is after.item:
        return False
    if type(before.item) is not type(after.item):
        return True
    if isinstance(after.item, SEEN_IN_THE_GRAPH):
        return False
    return not isinstance(after.item, _COMPARED_BY_VALUE) or before.item != after.item
