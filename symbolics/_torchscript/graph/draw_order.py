"""Numbering a graph's draws in program order, before the exporter drops the unused ones and moves the others."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from onnxscript_ops._interface import Export, Site, sampler, sampler_names

from .. import facts, locations, private_torch

_TRACED, _ORDER = "traced_draw", "draw"
_BLANKS = ("aten::empty", "aten::new_", "aten::zeros", "aten::ones", "aten::clone")


def is_drawing(node: Any) -> bool:
    operator = sampler(node.kind())
    if operator is None:
        return False
    names = private_torch.argument_names(node)
    return operator.is_drawing({name: each.toIValue() for name, each in zip(names, facts.inputs_of(node))})


def _may_draw(graph: torch.Graph) -> bool:
    """Most graphs do not, and torch's own search is far quicker than a walk in Python."""
    return any(graph.findNode(name) is not None for name in sampler_names())  # type: ignore[attr-defined]


def _draws(graph: Any) -> list[Any]:
    if not _may_draw(graph):
        return []
    return [node for node in facts.all_nodes(graph) if is_drawing(node)]


def count_traced(graph: Any) -> None:
    """While the trace is still open, which is the last time that it has its unused draws."""
    if not _may_draw(graph):
        return
    number = 0
    for node in facts.all_nodes(graph):
        if node.kind() == "prim::PythonOp" and node.hasAttribute("Subgraph"):
            # An autograd.Function's nodes come next, and are dropped in favour of this copy of them.
            for offset, copy in enumerate(_draws(node.g("Subgraph"))):
                copy.i_(_TRACED, number + offset)
        elif is_drawing(node):
            node.i_(_TRACED, number)
            number += 1


@contextlib.contextmanager
def kept(graph: Any, export: Export) -> Iterator[dict[Any, Site]]:
    """Around the pass that replaces in-place operators. Afterwards the dict gives the site of each node that draws."""
    sites, blocks, expected = list[Site](), {graph.block(): 0}, 0
    for node in _draws(graph):
        number, node = _take(node, _TRACED), _without_normal_in_place(graph, node)
        if number is not None:
            for _ in range(expected, number):
                export.add_site(0, "", "")
            expected = number + 1
        block = blocks.setdefault(node.owningBlock(), len(blocks))
        sites.append(export.add_site(block, node.kind(), locations.of_node(node)))
        for carrier in _carriers(graph, node):
            carrier.i_(_ORDER, sites[-1].order)

    found: dict[Any, Site] = {}
    yield found
    nodes, unclaimed = _draws(graph) if sites else [], dict.fromkeys(sites)
    for node in nodes:
        orders = [_take(each, _ORDER) for each in (node, *(raw.node() for raw in _constants(node)))]
        if (order := next((each for each in orders if each is not None), None)) is not None:
            found[node] = export.sites[order]
            unclaimed.pop(found[node], None)
    found.update(zip((node for node in nodes if node not in found), unclaimed))
    for node in facts.all_nodes(graph) if sites else ():
        _take(node, _ORDER)


def _without_normal_in_place(graph: Any, node: Any) -> Any:
    """The pass has a rule of its own for `normal_`, and crashes if the result is then written to."""
    if (
        node.kind() != "aten::normal_"
        or len(node.inputsAt(0).uses()) > 1
        or not node.inputsAt(0).node().kind().startswith(_BLANKS)
    ):
        return node
    plain = graph.create("aten::normal_functional", facts.inputs_of(node)).insertBefore(node)
    plain.copyMetadata(node)
    node.output().replaceAllUsesWith(plain.output().setType(node.output().type()))
    node.destroy()
    return plain


def _constants(node: Any) -> list[Any]:
    return [raw for raw in facts.inputs_of(node) if raw.node().kind() == "prim::Constant"]


def _carriers(graph: Any, node: Any) -> list[Any]:
    """An in-place node is replaced and loses its attributes, but its constants live on. So it gets its own."""
    if not node.kind().endswith("_"):
        return [node]
    carriers = []
    for position, raw in enumerate(facts.inputs_of(node)):
        if raw.node().kind() == "prim::Constant":
            carriers.append(graph.createClone(raw.node(), lambda value: value).insertBefore(node))
            node.replaceInput(position, carriers[-1].output())
    return carriers


def _take(node: Any, name: str) -> int | None:
    number = facts.attribute(node, name)
    if number is not None:
        node.removeAttribute(name)
    return number
