"""Packed sequences among ONNX nodes, where the exporter cancels each packing against a padding."""

from __future__ import annotations

import torch

from .. import private_torch
from . import facts

_LAYERS = "onnx::LSTM", "onnx::GRU", "onnx::RNN"


def give_unused_steps_a_reader(graph: torch.Graph) -> list[torch.Node]:
    """The exporter moves the packing to behind the Squeeze of a layer's steps, and fails where there is none.

    It later removes the new nodes as unused. Returns the layers.
    """
    if not facts.nodes_of_kind(graph, "prim::PackPadded"):
        return []
    layers = []
    for node in list(facts.all_nodes(graph)):
        if node.kind() in _LAYERS and not node.outputsAt(0).uses():
            private_torch.create(graph, "onnx::Squeeze", [node.outputsAt(0)]).insertAfter(node)
            layers.append(node)
    return layers


def has_packing_left(graph: torch.Graph) -> bool:
    """The exporter would fail on it when it writes the file."""
    return any(node.kind() in ("prim::PackPadded", "prim::PadPacked") for node in facts.all_nodes(graph))
