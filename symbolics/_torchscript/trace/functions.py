"""Taking an autograd.Function out of a trace, which then has the nodes of its formula, or else of its `forward`.

The tracer writes one node for the whole Function, then those nodes, and links the results to the first. It also gives
that node a copy of them, which the exporter would use. But the copy has the results in the order of their making, and
loses each write through a view.
"""

from __future__ import annotations

import contextlib
import inspect
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from onnxscript_ops._interface import Export

from .. import private_torch
from ..graph import facts, locations

_MOST_TRACES = 3  # that find new classes with one `forward`. Some models define the class anew in each call.
_Function = type[torch.autograd.Function]


class InlinedFunctions:
    """The classes whose `forward` is traced as ordinary code. An export learns them from its earlier traces."""

    def __init__(self) -> None:
        self.classes: set[_Function] = set()
        self._traces: Counter[object] = Counter()

    def learn_from(self, graph: torch.Graph) -> bool:
        """Returns whether to trace again."""
        new = {function for _, function in _untranslated_in(graph) if function not in self.classes}
        self._traces.update(set(map(_code_of, new)))
        lasting = {function for function in new if self._traces[_code_of(function)] <= _MOST_TRACES}
        self.classes |= lasting
        return bool(lasting)

    def check_the_others(self, graph: torch.Graph, export: Export) -> None:
        for node, function in _untranslated_in(graph):
            if function not in self.classes and _may_be_miscopied(node):
                export.refuse_if_strict(
                    f"{function.__name__} in {locations.of_node(node)} cannot be exported: the model defines that "
                    "autograd.Function anew in each call, and it has several results or writes through a view. "
                    "Define it outside `forward`, or use dynamo=True."
                )


def _untranslated_in(graph: torch.Graph) -> Iterator[tuple[torch.Node, _Function]]:
    """Those that have no symbolic."""
    if private_torch.has_users_symbolic("prim::PythonOp"):
        return
    for node in facts.nodes_of_kind(graph, "prim::PythonOp"):
        function = private_torch.function_class_of(node)
        if isinstance(function, type) and not hasattr(function, "symbolic"):
            yield node, function


def _code_of(function: _Function) -> object:
    return getattr(inspect.unwrap(function.forward), "__code__", None)


def _may_be_miscopied(node: torch.Node) -> bool:
    if not node.hasAttribute("Subgraph"):
        return False
    copy = node.g("Subgraph")
    writes = (each for each in copy.nodes() if each.kind().endswith("_") and each.inputsSize())
    return len(list(copy.outputs())) > 1 or any(
        private_torch.returns_a_view(each.inputsAt(0).node()) for each in writes
    )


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
