"""Taking an autograd.Function out of a trace, which then has the nodes of its formula, or else of its `forward`.

The tracer writes one node for the whole Function, then those nodes, and links the results to the first. It also gives
that node a copy of them.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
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
        self._entered: set[torch.Node] = set()
        self._replaced: list[_Replaced] = []
        self._mislinked: list[tuple[torch.Tensor, torch.Value]] = []
        self.until_apply_returns = contextlib.ExitStack()

    def trace(self, function: object, run_formula: Callable[[], object]) -> object:
        """In the place of a Function's `forward`."""
        graph = private_torch.graph_being_traced()
        assert graph is not None
        node = graph.insertPoint().prev()
        is_applied = node.kind() == "prim::PythonOp" and private_torch.function_class_of(node) is function
        if not is_applied or node in self._entered:  # the model calls `forward` itself
            return run_formula()
        self._entered.add(node)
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
            # Not so an argument that was handed back, nor what a Function around this one has returned too.
            if old is not value and facts.maker_of(old) in self._entered:
                old.replaceAllUsesWith(value)  # the next Function may have its node already
                private_torch.set_traced_value(tensor, value)

    def remove_nodes(self, returned: Sequence[torch.Tensor]) -> None:
        """Once the tracer will look at nothing but the tensors that the model has `returned`."""
        self.relink_results()
        for each in reversed(self._replaced):  # one may hand on the result of an earlier one
            unpacking = None
            if each.is_tuple:
                unpacking = each.node.output().uses()[0].user
            for old, new in zip(facts.outputs_of(unpacking or each.node), each.values):
                if new is not None:
                    old.replaceAllUsesWith(new)
                    _relink(returned, old, new)
            if unpacking:
                unpacking.destroy()
            each.node.destroy()
        if self._replaced:
            _give_empty_copies()


def _relink(tensors: Sequence[torch.Tensor], old: torch.Value, new: torch.Value) -> None:
    """For an argument that `forward` hands back, `apply` gives a view that we have not seen."""
    for tensor in tensors:
        if private_torch.traced_value(tensor) is old:
            private_torch.set_traced_value(tensor, new)


def _give_empty_copies() -> None:
    """Just after a replaced Function, or around one, another gets no valid copy. With a symbolic, any will do."""
    graph = private_torch.graph_being_traced()
    assert graph is not None
    for node in facts.nodes_of_kind(graph, "prim::PythonOp"):
        if private_torch.has_its_own_symbolic(node):
            node.g_("Subgraph", _empty_copy_of(node))


def _empty_copy_of(node: torch.Node) -> torch.Graph:
    copy = torch.Graph()
    for value in node.inputs():
        copy.addInput().setType(value.type())
    result_type = node.output().type()
    count = len(result_type.elements()) if isinstance(result_type, torch.TupleType) else 1
    for _ in range(count):
        copy.registerOutput(copy.insertConstant(None))  # type: ignore[attr-defined]
    return copy
