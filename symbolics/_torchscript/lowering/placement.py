"""The devices of a graph's constants and weights, on which the exporter computes while it converts the graph."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

import torch

from onnxscript_ops._interface import aten

from ..graph import facts


def with_constants_on_the_cpu() -> contextlib.AbstractContextManager[object]:
    """Symbolics make theirs on the default device. The exporter reads them in C++, and on a GPU the process ends."""
    if torch.empty(0).device.type == "cpu" or aten.torch_version() < (2, 0):
        return contextlib.nullcontext()
    return torch.device("cpu")


def is_all_on_the_cpu(graph: torch.Graph, weights: Mapping[str, torch.Tensor]) -> bool:
    tensors = [*weights.values(), *(node.t("value") for node in _tensor_constants(graph))]
    return all(each.device.type == "cpu" for each in tensors)


def moved_to_the_cpu(graph: torch.Graph, weights: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Moves the graph's constants, and gives copies of the weights."""
    for node in _tensor_constants(graph):
        node.t_("value", node.t("value").cpu())
    return {name: weight.detach().cpu() for name, weight in weights.items()}


def _tensor_constants(graph: torch.Graph) -> list[torch.Node]:
    constants = facts.nodes_of_kind(graph, "onnx::Constant")
    return [node for node in constants if node.hasAttribute("value") and node.kindOf("value") == "t"]
