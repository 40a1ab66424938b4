"""Finding the autograd.Functions that have no symbolic, whose `forward` the next trace takes for ordinary code.

The exporter would use the tracer's copy of that `forward`. But the copy has the results in the order of their making,
and loses each write through a view.
"""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Iterator

import torch

from onnxscript_ops._interface import Export

from .. import private_torch
from ..graph import facts, locations

_MOST_TRACES = 3  # that find new classes with one `forward`. Some models define the class anew in each call.
_Function = type[torch.autograd.Function]


class InlinedFunctions:
    """Of one export."""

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
    written = [each.inputsAt(0) for each in copy.nodes() if each.kind().endswith("_") and each.inputsSize()]
    writes_through_a_view = any(private_torch.returns_a_view(each.node()) for each in written)
    return writes_through_a_view or len(list(copy.outputs())) > 1
