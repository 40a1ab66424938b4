"""Computing a script's Python floats in float64, where the exporter's float32 would show in the result."""

from __future__ import annotations

from typing import Any

import torch

from .. import facts, private_torch

_ARITHMETIC = {f"aten::{name}" for name in "add sub mul div neg pow sqrt exp log".split()}
_COMPARISONS = {f"aten::{name}" for name in "lt le gt ge eq ne".split()}
_ROUNDINGS = {"aten::Int", "aten::floor", "aten::ceil", "aten::round"}
_NUMBERS = ("IntType", "FloatType", "NumberType")
_FLOAT64 = 7  # as a dtype argument


def is_float64_model(model: Any, args: Any) -> bool:
    """By its inputs or, if none of those is a float, by its weights."""
    weights = model.parameters() if isinstance(model, torch.nn.Module) else ()
    fed = {each.dtype for each in facts.leaves(args) if isinstance(each, torch.Tensor) and each.is_floating_point()}
    return torch.float64 in (fed or {each.dtype for each in weights})


def compute_in_float64(graph: Any, has_float64: bool) -> None:
    """It shows in a float64 tensor, and where a float is rounded or compared. Elsewhere stock's graph stays."""
    nodes = list(facts.all_nodes(graph))
    has_float64 = has_float64 or any(map(_asks_for_float64, nodes))
    exact: set[Any] = set()
    for node in reversed(nodes):
        inputs = facts.inputs_of(node)
        if not inputs or any(raw.type().kind() not in _NUMBERS for raw in inputs):
            continue
        if node.kind() in _ROUNDINGS:
            exact.update(inputs)
        elif node.kind() in _COMPARISONS and any(map(_is_float, inputs)):
            exact.update(inputs)
            _on_tensors(graph, node, "aten::Bool")
        elif node.kind() in _ARITHMETIC and _is_float(node.output()) and (has_float64 or node.output() in exact):
            exact.update(inputs)
            _on_tensors(graph, node, "aten::Float")


def _is_float(raw: Any) -> bool:
    return bool(raw.type().kind() == "FloatType")


def _asks_for_float64(node: Any) -> bool:
    names = private_torch.argument_names(node) if node.kind().startswith("aten::") else []
    return any(name == "dtype" and raw.toIValue() == _FLOAT64 for name, raw in zip(names, facts.inputs_of(node)))


def _on_tensors(graph: Any, node: Any, back: str) -> None:
    """With one axis a number counts as a tensor, whose dtype the exporter leaves alone."""

    def insert(kind: str, *inputs: Any, type_: Any = None) -> Any:
        raws = [each if isinstance(each, torch.Value) else graph.insertConstant(each) for each in inputs]
        made = graph.insertNode(graph.create(kind, raws))
        made.copyMetadata(node)
        return made.output().setType(type_ or private_torch.tensor_type(None, None))

    with graph.insert_point_guard(node):
        scalars = (insert("prim::NumToTensor", raw) for raw in facts.inputs_of(node))
        operands = [
            insert("aten::unsqueeze", insert("aten::to", each, _FLOAT64, False, False, None), 0) for each in scalars
        ]
        alpha = [1] if node.kind() in ("aten::add", "aten::sub") else []
        result = insert("aten::select", insert(node.kind(), *operands, *alpha), 0, 0)
        node.output().replaceAllUsesWith(insert(back, result, type_=node.output().type()))
