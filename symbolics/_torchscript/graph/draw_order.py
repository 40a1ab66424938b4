"""Numbering a graph's draws in program order, before the exporter drops the unused ones and moves the others."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import torch

from onnxscript_ops._interface import Export, Site, sampler, sampler_names

from .. import private_torch
from . import facts, locations

_TRACED, _ORDER = "traced_draw", "draw"
_BLANKS = ("aten::empty", "aten::new_", "aten::zeros", "aten::ones", "aten::clone")


def is_drawing(node: torch.Node) -> bool:
    operator = sampler(node.kind())
    if operator is None:
        return False
    return operator.is_drawing({name: value.toIValue() for name, value in facts.named_inputs(node).items()})


def _may_draw(graph: torch.Graph) -> bool:
    """Most graphs do not, and torch's own search is far quicker than a walk in Python."""
    return any(graph.findNode(name) is not None for name in sampler_names())  # type: ignore[attr-defined]


def _draws(graph: torch.Graph) -> list[torch.Node]:
    if not _may_draw(graph):
        return []
    return [node for node in facts.all_nodes(graph) if is_drawing(node)]


def count_traced(graph: torch.Graph) -> None:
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
def kept(graph: torch.Graph, export: Export) -> Iterator[dict[torch.Node, Site]]:
    """Around the pass that replaces in-place operators. Afterwards the dict gives the site of each node that draws."""
    sites = _mark_draws(graph, export)
    found: dict[torch.Node, Site] = {}
    yield found
    if sites:
        found.update(_find_draws_again(graph, sites, export))


def _mark_draws(graph: torch.Graph, export: Export) -> list[Site]:
    """Give each draw a site, and write its order on nodes that will survive the pass."""
    sites = []
    blocks = {graph.block(): 0}
    next_number = 0
    for node in _draws(graph):
        number = _take(node, _TRACED)
        if number is not None:
            for _ in range(next_number, number):  # the draws that the tracer has dropped
                export.add_site(0, "", "")
            next_number = number + 1
        node = _without_normal_in_place(graph, node)
        block = blocks.setdefault(node.owningBlock(), len(blocks))
        site = export.add_site(block, node.kind(), locations.of_node(node))
        sites.append(site)
        for carrier in _carriers(graph, node):
            carrier.i_(_ORDER, site.order)
    return sites


def _find_draws_again(graph: torch.Graph, sites: list[Site], export: Export) -> dict[torch.Node, Site]:
    """By their marks, which are taken off. A draw that has lost its mark gets the first site that is left."""
    nodes = _draws(graph)
    found = {}
    for node in nodes:
        carriers = [node, *(value.node() for value in _constants(node))]
        marks = [_take(carrier, _ORDER) for carrier in carriers]
        orders = [order for order in marks if order is not None]
        if orders:
            found[node] = export.sites[orders[0]]
    claimed = set(found.values())
    unmarked = [node for node in nodes if node not in found]
    found.update(zip(unmarked, [site for site in sites if site not in claimed]))
    for node in facts.all_nodes(graph):
        _take(node, _ORDER)
    return found


def _without_normal_in_place(graph: torch.Graph, node: torch.Node) -> torch.Node:
    """The pass has a rule of its own for `normal_`, and crashes if the result is then written to."""
    if node.kind() != "aten::normal_":
        return node
    target = node.inputsAt(0)
    if len(target.uses()) > 1 or not target.node().kind().startswith(_BLANKS):
        return node
    plain = private_torch.create(graph, "aten::normal_functional", facts.inputs_of(node)).insertBefore(node)
    plain.copyMetadata(node)
    node.output().replaceAllUsesWith(plain.output().setType(node.output().type()))
    node.destroy()
    return plain


def _constants(node: torch.Node) -> list[torch.Value]:
    return [raw for raw in facts.inputs_of(node) if raw.node().kind() == "prim::Constant"]


def _carriers(graph: torch.Graph, node: torch.Node) -> list[torch.Node]:
    """An in-place node is replaced and loses its attributes, but its constants live on. So it gets its own."""
    if not node.kind().endswith("_"):
        return [node]
    carriers = []
    for position, raw in enumerate(facts.inputs_of(node)):
        if raw.node().kind() == "prim::Constant":
            carriers.append(private_torch.clone(graph, raw.node()).insertBefore(node))
            node.replaceInput(position, carriers[-1].output())
    return carriers


def _take(node: torch.Node, name: str) -> int | None:
    """Read an attribute, and remove it."""
    number = facts.attribute(node, name)
    if number is not None:
        node.removeAttribute(name)
    return number
