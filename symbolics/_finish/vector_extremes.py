"""Giving an ArgMax or ArgMin of rank 1 a second axis, without which TensorRT rejects it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .protos import Survey

if TYPE_CHECKING:
    from .file import File


def vector_extremes(survey: Survey) -> set[str]:
    """The names of their outputs."""
    nodes = (node for node in survey.nodes if node.op_type in ("ArgMax", "ArgMin"))
    return {node.output[0] for node in nodes if survey.facts(node.input[0]).rank == 1}


def lift_vector_extremes(file: File) -> None:
    names = vector_extremes(file.survey)
    for node, _ in list(file.nodes()):
        if node.op_type in ("ArgMax", "ArgMin") and node.outputs[0].name in names:
            b, attributes = file.builder(node), {name: each.value for name, each in node.attributes.items()}
            found = b.op(node.op_type, b.unsqueeze(b.wrap(node.inputs[0]), [0]), **{**attributes, "axis": 1})
            file.replace(node, b.squeeze(found, [0]))
