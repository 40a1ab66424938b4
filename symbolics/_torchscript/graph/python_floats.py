"""Computing a script's Python floats in float64, where the exporter's float32 would show in the result."""

from __future__ import annotations

from collections.abc import Iterable

import torch

from .. import private_torch
from . import facts

_ARITHMETIC = {f"aten::{name}" for name in "add sub mul div neg pow sqrt exp log".split()}
_COMPARISONS = {f"aten::{name}" for name in "lt le gt ge eq ne".split()}
_ROUNDINGS = {"aten::Int", "aten::floor", "aten::ceil", "aten::round"}
_NUMBERS = ("IntType", "FloatType", "NumberType")
_FLOAT64 = 7  # as a dtype argument


def is_float64_model(model: object, args: object) -> bool:
    """By its inputs or, if none of those is a float, by its weights."""
    weights: Iterable[torch.Tensor]
    if isinstance(model, torch.nn.Module):
        weights = model.parameters()
    else:
        weights = ()
    fed = {each.dtype for each in facts.leaves(args) if isinstance(each, torch.Tensor) and each.is_floating_point()}
    return torch.float64 in (fed or {each.dtype for each in weights})


def compute_in_float64(graph: torch.Graph, has_float64: bool) -> None:
    """It shows in a float64 tensor, and where a float is rounded or compared. Elsewhere stock's graph stays."""
    nodes = list(facts.all_nodes(graph))
    has_float64 = has_float64 or any(map(_asks_for_float64, nodes))
    exact: set[torch.Value] = set()
    for node in reversed(nodes):
        inputs = facts.inputs_of(node)
        if not inputs or any(value.type().kind() not in _NUMBERS for value in inputs):
            continue
        if node.kind() in _ROUNDINGS:
            exact.update(inputs)
        elif node.kind() in _COMPARISONS and any(map(_is_float, inputs)):
            exact.update(inputs)
            _on_tensors(graph, node, "aten::Bool")
        elif node.kind() in _ARITHMETIC and _is_float(node.output()) and (has_float64 or node.output() in exact):
            exact.update(inputs)
            _on_tensors(graph, node, "aten::Float")


def _is_float(value: torch.Value) -> bool:
    return value.type().kind() == "FloatType"


def _asks_for_float64(node: torch.Node) -> bool:
    if not node.kind().startswith("aten::"):
        return False
    dtype = facts.named_inputs(node).get("dtype")
    return dtype is not None and dtype.toIValue() == _FLOAT64


def _on_tensors(graph: torch.Graph, node: torch.Node, back: str) -> None:
    """Compute a node on float64 tensors, and turn its result into a number with the operator `back`.

    With one axis a number counts as a tensor, whose dtype the exporter leaves alone.
    """

    def insert(kind: str, *inputs: object) -> torch.Value:
        values = [each if isinstance(each, torch.Value) else private_torch.constant(graph, each) for each in inputs]
        made = graph.insertNode(private_torch.create(graph, kind, values))
        made.copyMetadata(node)
        return made.output().setType(private_torch.tensor_type(None, None))

    with graph.insert_point_guard(node):
        operands: list[object] = []
        for number in facts.inputs_of(node):
            scalar = insert("prim::NumToTensor", number)
            wide = insert("aten::to", scalar, _FLOAT64, False, False, None)
            operands.append(insert("aten::unsqueeze", wide, 0))
        if node.kind() in ("aten::add", "aten::sub"):
            operands.append(1)  # alpha
        result = insert("aten::select", insert(node.kind(), *operands), 0, 0)
        node.output().replaceAllUsesWith(insert(back, result).setType(node.output().type()))
