"""Computing on real tensors what torch.export has captured so far on stand-ins."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

import torch

from ..._core import aten
from ..._core.generators import keeping_the_random_state
from .. import private_torch, programs
from .open_graph import OpenGraph

UNKNOWN = object()


class ExampleValues:
    """`real` has the graph's inputs. With `only_constants`, what varies with the model's inputs is left out."""

    def __init__(self, graph: OpenGraph, real: Mapping[torch.fx.Node, object], only_constants: bool) -> None:
        self._graph = graph
        self._real = real
        self._only_constants = only_constants
        self.forget()

    def forget(self) -> None:
        """All that has been computed, as when the graph's nodes have been rewired."""
        self._values: dict[torch.fx.Node, Any] = {}
        self._is_stale = False  # after a write that could not be made

    def of(self, node: torch.fx.Node) -> object:
        missing = self._graph.nodes()[len(self._values) :]
        with aten.eager_mode(), aten.without_function_modes(), torch.no_grad(), keeping_the_random_state():
            for each in missing:
                self._values[each] = self._computed(each)
        if self._is_stale:
            return UNKNOWN
        return self._values[node]

    def _computed(self, node: torch.fx.Node) -> object:
        """A node's value for the example, or UNKNOWN where that cannot be computed safely."""
        if node.op == "placeholder":
            return self._own(self._real.get(node, UNKNOWN))
        if node.op == "get_attr":
            return self._own(self._graph.attribute(node))
        if self._only_constants and self._graph.varies(node):
            return _blank_like(node)
        if not programs.is_operator(node) and not private_torch.is_plain_function(node.target):
            return UNKNOWN  # such as a switch of autocast, which must not be made twice
        written = [self._values[each] for each in programs.written_by(node)]
        if not any(self._values[each] is UNKNOWN for each in node.all_input_nodes) and not self._hits_weights(written):
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), self._values.__getitem__)
            with contextlib.suppress(Exception):  # the example need not suit this path
                return node.target(*args, **kwargs)  # type: ignore[operator]
        self._is_stale |= bool(written)
        return UNKNOWN

    def _own(self, given: object) -> object:
        """The graph may write to it. Parameters are too large to copy."""
        if type(given) is torch.Tensor:
            return given.clone()
        if private_torch.is_stand_in(given):
            return UNKNOWN
        return given

    def _hits_weights(self, written: list[object]) -> bool:
        storages = {each.untyped_storage().data_ptr() for each in written if isinstance(each, torch.Tensor)}
        parameters = (each for each in self._values.values() if isinstance(each, torch.nn.Parameter))
        return bool(storages) and any(each.untyped_storage().data_ptr() in storages for each in parameters)


def _blank_like(node: torch.fx.Node) -> object:
    """Enough for `x.new_ones(3)` and `ones_like(x)`."""
    fake = node.meta.get("val")
    if not isinstance(fake, torch.Tensor):
        return UNKNOWN
    shape = [size if isinstance(size, int) else 0 for size in fake.shape]
    return torch.empty((), dtype=fake.dtype, device=fake.device).expand(shape)
