"""What the function around a loop can reach between two rounds. That is all that one round can tell the next."""

from __future__ import annotations

import types
from collections.abc import Hashable, Iterator

import torch
from torch.fx import Node

from ..._objects.holdings import Holding, leaves
from ..._objects.structure import SYMBOLIC
from .. import private_torch

# Whatever these hand on from one round to the next shows in the graph.
_SEEN_IN_THE_GRAPH = (torch.Tensor, *SYMBOLIC, slice, types.FunctionType)
_COMPARED_BY_VALUE = (int, float, str, torch.device)


class Variables:
    def __init__(self, frame: types.FrameType, tracer: torch.fx.Tracer) -> None:
        named = {name: frame.f_globals[name] for name in frame.f_code.co_names if name in frame.f_globals}
        # A comprehension keeps its own iterator under a name that begins with a dot.
        own = {name: each for name, each in frame.f_locals.items() if not name.startswith(".")}
        self._holdings = {each.path: each for each in leaves({**named, **own})}
        self.nodes: dict[Hashable, Node] = {}  # of the tensors, by their paths
        for path, holding in self._holdings.items():
            node = private_torch.node_of(tracer, holding.item)
            if node is not None:
                self.nodes[path] = node

    def first_change_since(self, earlier: Variables) -> str:
        """The name of something that is no tensor and may be different in each round. Empty if there is none."""
        for path, holding in {**earlier._holdings, **self._holdings}.items():
            is_in_both = path in earlier._holdings and path in self._holdings
            if not is_in_both or _has_changed(earlier._holdings[path], holding):
                return holding.name
        return ""


def _has_changed(before: Holding, after: Holding) -> bool:
    if issubclass(type(after.item), Iterator):  # whose place we cannot see
        return True
    if before.item is after.item:
        return False
    if type(before.item) is not type(after.item):
        return True
    if isinstance(after.item, _COMPARED_BY_VALUE):
        return before.item != after.item
    return not isinstance(after.item, _SEEN_IN_THE_GRAPH)
