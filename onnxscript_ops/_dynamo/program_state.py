"""Refusing a decomposed program that keeps state, where we have not seen the model that it comes from."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from .._core.errors import state_refusal
from .._core.export import Export
from . import programs


def refuse_state(program: torch.export.ExportedProgram, export: Export) -> None:
    """That is a stored tensor whose old value reaches a result, and which each call leaves otherwise than the last."""
    signature = program.graph_signature
    nodes = {node.name: node for node in program.graph.nodes}
    names = {**signature.inputs_to_parameters, **signature.inputs_to_buffers}
    stored = {name: nodes[placeholder] for placeholder, name in names.items()}
    written = {**getattr(signature, "parameters_to_mutate", {}), **signature.buffers_to_mutate}
    if written:
        read = _sources(nodes[name] for name in signature.user_outputs if name in nodes)
    else:
        read = set()
    for output, name in written.items():
        if stored[name] in read and not _settles(program, nodes[output], name, stored):
            export.refuse_if_strict(state_refusal(f"`{name}`", programs.where(nodes[output]) or "forward"))


def _sources(results: Iterable[torch.fx.Node]) -> set[torch.fx.Node]:
    """The nodes that these results are computed from."""
    found = set[torch.fx.Node]()
    pending = list(results)
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            # Functionalization writes `copy(old, new)`, which takes only a shape from the old value.
            pending += node.all_input_nodes[-1:] if node.target is torch.ops.aten.copy.default else node.all_input_nodes
    return found


def _settles(
    program: torch.export.ExportedProgram, update: torch.fx.Node, name: str, stored: Mapping[str, torch.fx.Node]
) -> bool:
    """Whether the update leaves the tensor as it is when it is made a second time, as a mask does."""
    tensors = {**program.constants, **program.state_dict}
    values: dict[torch.fx.Node, object] = {node: tensors[each] for each, node in stored.items()}
    if any(node.op != "call_function" and node not in values for node in _sources([update])):
        return False
    with torch.no_grad():
        once = _computed(update, values)
        return torch.allclose(_computed(update, {**values, stored[name]: once}), once)


def _computed(result: torch.fx.Node, inputs: Mapping[torch.fx.Node, object]) -> torch.Tensor:
    @functools.cache
    def value(node: torch.fx.Node) -> Any:
        if node in inputs:
            return inputs[node]
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), value)
        return node.target(*args, **kwargs)  # type: ignore[operator]

    return torch.as_tensor(value(result))
