"""Giving an ArgMax or ArgMin of rank 1 a second axis, without which TensorRT rejects it."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from .protos import Survey

if TYPE_CHECKING:
    from .file import File


def find(survey: Survey) -> set[str]:
    nodes = (node for node in survey.nodes if node.op_type in ("ArgMax", "ArgMin"))
    return {node.output[0] for node in nodes if survey.facts(node.input[0]).rank == 1}


def lift(file: File, names: Collection[str]) -> None:
    for node in file.nodes_that_make(names):
        if node.op_type in ("ArgMax", "ArgMin"):
            b = file.builder(node)
            attributes = {name: each.value for name, each in node.attributes.items()}
            found = b.op(node.op_type, b.unsqueeze(b.wrap(node.inputs[0]), [0]), **{**attributes, "axis": 1})
            file.replace(node, b.squeeze(found, [0]))
