"""Rewriting the statements of a scripted graph that the exporter's passes would drop without a word."""

from __future__ import annotations

from typing import Any

import torch

from onnxscript_ops import _private_torch as private_torch

from . import facts

TRUNCATE = "aten::_cast_Long"


def repair(graph: Any) -> None:
    for node in graph.findAllNodes("aten::extend"):
        _extend_by_adding(graph, node)
    for node in graph.findAllNodes("aten::Int"):
        _keep_truncation(graph, node)


def _insert_before(graph: Any, node: Any, kind: str, inputs: list[Any], type_: Any) -> Any:
    made = graph.create(kind, inputs)
    made.insertBefore(node)
    made.copyMetadata(node)
    return made.output().setType(type_)


def _extend_by_adding(graph: Any, node: Any) -> None:
    """`a.extend(b)` has no output, so it is lost; `a += b` is tracked."""
    _insert_before(graph, node, "aten::add_", list(node.inputs()), node.inputsAt(0).type())
    node.destroy()


def _keep_truncation(graph: Any, node: Any) -> None:
    """`int(x)` is erased along with the number types, which leaves the fraction in place."""
    number, tensor = node.inputsAt(0), private_torch.tensor_type(None, None)
    if number.type().kind() in ("FloatType", "NumberType"):
        number = _insert_before(graph, node, "prim::NumToTensor", [number], tensor)
    elif not facts.is_tensor(number) or facts.read(number).dtype == torch.int64:
        return
    non_blocking = graph.insertConstant(False)
    non_blocking.node().moveBefore(node)
    node.replaceInput(0, _insert_before(graph, node, TRUNCATE, [number, non_blocking], tensor))
