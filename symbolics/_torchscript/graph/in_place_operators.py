"""Renaming Python's in-place operators, which the exporter does not take for writes, to aten's own."""

from __future__ import annotations

import torch

from .. import private_torch
from . import facts

_NAMES = {"__iand__": "bitwise_and_", "__ior__": "bitwise_or_", "__ixor__": "bitwise_xor_"}


def rename(graph: torch.Graph) -> None:
    for old, new in _NAMES.items():
        for node in facts.nodes_of_kind(graph, f"aten::{old}"):
            renamed = private_torch.create(graph, f"aten::{new}", facts.inputs_of(node)).insertBefore(node)
            renamed.copyMetadata(node)
            node.output().replaceAllUsesWith(renamed.output().setType(node.output().type()))
            node.destroy()
