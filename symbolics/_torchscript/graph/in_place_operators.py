"""Renaming Python's in-place operators, which the exporter does not take for writes, to aten's own."""

from __future__ import annotations

from typing import Any

from .. import facts

_NAMES = {"__iand__": "bitwise_and_", "__ior__": "bitwise_or_", "__ixor__": "bitwise_xor_"}


def rename(graph: Any) -> None:
    for old, new in _NAMES.items():
        for node in graph.findAllNodes(f"aten::{old}"):
            renamed = graph.create(f"aten::{new}", facts.inputs_of(node)).insertBefore(node)
            renamed.copyMetadata(node)
            node.output().replaceAllUsesWith(renamed.output().setType(node.output().type()))
            node.destroy()
