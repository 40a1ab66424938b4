"""Taking an autograd.Function out of a trace, where a formula has run in the place of its `forward`.

The tracer writes one node for the whole Function, then the formula's nodes, and links the results to the first.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

import torch

from .. import private_torch
from ..graph import facts


@dataclass
class _Replaced:
    node: torch.Node
    values: list[torch.Value | None]  # the formula's, for each result
    is_tuple: bool


class ReplacedFunctions:
    def __init__(self) -> None:
        self._replaced: list[_Replaced] = []
        self._mislinked: list[tuple[torch.Tensor, torch.Value]] = []
        self.until_apply_returns = contextlib.ExitStack()

    def trace(self, run_formula: Callable[[], object]) -> object:
        """From inside `Function.apply`."""
        graph = private_torch.graph_being_traced()
        assert graph is not None
        node = graph.insertPoint().prev()
        self.relink_results()
        result = run_formula()
        results = result if isinstance(result, tuple) else (result,)
        values = [private_torch.traced_value(each) if isinstance(each, torch.Tensor) else None for each in results]
        self._replaced.append(_Replaced(node, values, isinstance(result, tuple)))
        self._mislinked = [(tensor, value) for tensor, value in zip(results, values) if value is not None]
        self.until_apply_returns.enter_context(private_torch.without_copying_functions())
        return result

    def relink_results(self) -> None:
        """As soon as `apply` has returned, so that their sizes can be followed."""
        self.until_apply_returns.close()
        while self._mislinked:
            tensor, value = self._mislinked.pop()
            old = private_torch.value_of(tensor)
            if old is not value:  # as it is for an argument that the formula has handed back
                old.replaceAllUsesWith(value)  # the next Function may have its node already
                private_torch.set_traced_value(tensor, value)

    def remove_nodes(self) -> None:
        """Once nothing will look at them again."""
        self.relink_results()
        for each in self._replaced:
            unpacking = None
            if each.is_tuple:
                unpacking = each.node.output().uses()[0].user
            for old, new in zip(facts.outputs_of(unpacking or each.node), each.values):
                if new is not None:
                    old.replaceAllUsesWith(new)
            if unpacking:
                unpacking.destroy()
            each.node.destroy()
