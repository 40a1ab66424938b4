"""Rewriting the statements of a scripted graph that the exporter's passes would drop without a word."""

from __future__ import annotations

import torch

from onnxscript_ops._interface import Export

from .. import private_torch
from ..graph import facts, locations, python_floats


def repair(graph: torch.Graph, has_float64: bool, export: Export) -> None:
    """Rewrite, or refuse, the nodes of a script that the exporter would get wrong."""
    python_floats.compute_in_float64(graph, has_float64)
    for node in facts.nodes_of_kind(graph, "aten::extend"):
        _extend_by_adding(graph, node)
    for node in facts.nodes_of_kind(graph, "aten::reverse"):
        _reverse_by_slicing(graph, node)
    for kind in ("aten::reverse", "aten::sort", "aten::clear", "aten::remove"):
        for node in facts.nodes_of_kind(graph, kind):
            _refuse_if_dropped(node, export)
    for node in facts.nodes_of_kind(graph, "aten::Int"):
        _keep_truncation(graph, node)


def _insert_before(
    graph: torch.Graph, node: torch.Node, kind: str, inputs: list[torch.Value], type_: torch.JitType
) -> torch.Value:
    made = private_torch.create(graph, kind, inputs)
    made.insertBefore(node)
    made.copyMetadata(node)
    return made.output().setType(type_)


def _extend_by_adding(graph: torch.Graph, node: torch.Node) -> None:
    """`a.extend(b)` has no output, so it is lost; `a += b` is tracked."""
    _insert_before(graph, node, "aten::add_", facts.inputs_of(node), node.inputsAt(0).type())
    node.destroy()


def _constant_before(graph: torch.Graph, node: torch.Node, value: object) -> torch.Value:
    made = private_torch.constant(graph, value)
    made.node().moveBefore(node)
    return made


def _reverse_by_slicing(graph: torch.Graph, node: torch.Node) -> None:
    """`a.reverse()` is lost too. Outside a branch or loop, `a = a[::-1]` does the same."""
    items = node.inputsAt(0)
    if node.owningBlock().owningNode() is None:
        bounds = [_constant_before(graph, node, bound) for bound in (None, None, -1)]
        backwards = _insert_before(graph, node, "aten::slice", [items, *bounds], items.type())
        items.replaceAllUsesAfterNodeWith(node, backwards)
        node.destroy()


def _refuse_if_dropped(node: torch.Node, export: Export) -> None:
    if node.outputsSize() == 0:
        export.is_unsound = True
        export.refuse_if_strict(
            f"{node.kind()} in {locations.of_node(node)} cannot be exported: the exporter drops this change to a list. "
            "Export without torch.jit.script."
        )


def _keep_truncation(graph: torch.Graph, node: torch.Node) -> None:
    """`int(x)` is erased along with the number types, which leaves the fraction in place."""
    number = node.inputsAt(0)
    tensor = private_torch.tensor_type(None, None)
    if number.type().kind() in ("FloatType", "NumberType"):
        number = _insert_before(graph, node, "prim::NumToTensor", [number], tensor)
    elif not facts.is_tensor(number) or facts.read(number).dtype == torch.int64:
        return
    non_blocking = _constant_before(graph, node, False)
    node.replaceInput(0, _insert_before(graph, node, facts.TRUNCATE, [number, non_blocking], tensor))
