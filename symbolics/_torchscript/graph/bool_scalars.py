"""Python's True and False where an operator takes a number, as in `mask == True` or `torch.full(shape, False)`.

The tracer writes down a `bool`, which fits none of the operator's schemas, and its next pass fails on that.
"""

from __future__ import annotations

import torch

from onnxscript_ops._interface import aten

from .. import private_torch
from . import facts

_ARITHMETIC = ("aten::add", "aten::sub", "aten::mul", "aten::div")
_BOOL = 11  # as a dtype argument


def respell(graph: torch.Graph) -> None:
    for node in list(facts.all_nodes(graph)):
        with graph.insert_point_guard(node):
            if node.kind() in _ARITHMETIC:
                _respell_arithmetic(graph, node)
            elif node.kind().startswith("aten::") and private_torch.schema_of(node) is None:
                _respell_node(graph, node)


def _respell_arithmetic(graph: torch.Graph, node: torch.Node) -> None:
    """In `x * True` it is a tensor, but the exporter makes a `bool` of any constant of rank 0 there."""
    first, second, *_ = facts.inputs_of(node)
    if second.node().kind() != "prim::Constant" or not _is_one_truth(second):
        return
    with private_torch.not_tracing():
        truth = bool(second.toIValue())
    if facts.read(node.output()).dtype != torch.bool:
        node.replaceInput(1, private_torch.constant(graph, int(truth)))
        return
    # One that is computed from the other operand is no constant.
    filler = private_torch.create(graph, "aten::eq" if truth else "aten::ne", [first, first])
    node.replaceInput(1, graph.insertNode(filler).output().setType(first.type()))


def _is_one_truth(value: torch.Value) -> bool:
    known = facts.read(value)
    return facts.is_tensor(value) and known.dtype == torch.bool and known.shape == ()


def _as_tensor(truth: bool) -> torch.Tensor:
    with private_torch.not_tracing():
        return torch.tensor(truth, device="cpu")


def _respell_node(graph: torch.Graph, node: torch.Node) -> None:
    """A tensor keeps the dtype, but only some operators take one. The others get 0 or 1."""
    truths = _truths_for_numbers(node)
    for position, truth in truths.items():
        node.replaceInput(position, private_torch.constant(graph, _as_tensor(truth)))
    if not truths or private_torch.schema_of(node) is not None:
        return
    for position, truth in truths.items():
        node.replaceInput(position, private_torch.constant(graph, int(truth)))
    _keep_a_bool_result(graph, node)


def _truths_for_numbers(node: torch.Node) -> dict[int, bool]:
    """By their positions among the node's inputs."""
    inputs = facts.inputs_of(node)
    truths: dict[int, bool] = {}
    for schema in aten.schemas(node.kind().removeprefix("aten::")):
        if len(schema.arguments) != len(inputs):
            continue
        for position, (parameter, given) in enumerate(zip(schema.arguments, inputs)):
            takes_a_number = str(parameter.type) in ("number", "Optional[number]")
            if takes_a_number and isinstance(given.toIValue(), bool):
                truths[position] = bool(given.toIValue())
    return truths


def _keep_a_bool_result(graph: torch.Graph, node: torch.Node) -> None:
    """`torch.full` takes its dtype from the number, unless it is given one."""
    names = private_torch.argument_names(node)
    if "dtype" in names and facts.read(node.output()).dtype == torch.bool:
        node.replaceInput(names.index("dtype"), private_torch.constant(graph, _BOOL))
