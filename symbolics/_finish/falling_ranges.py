"""Keeping ONNX Runtime from turning a Gather by a Range into a Slice, where a negative bound means something else."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

import onnx

from .protos import Survey

if TYPE_CHECKING:
    from .file import File


def find(survey: Survey) -> set[str]:
    """The outputs of the Range nodes that index a Gather, and run backwards or start below 0."""
    sources = (
        survey.makers.get(survey.behind_casts(node.input[1])) for node in survey.nodes if node.op_type == "Gather"
    )
    ranges = (node for node in sources if node is not None and node.op_type == "Range")
    return {node.output[0] for node in ranges if _may_be_negative(survey, node)}


def hide(file: File, names: Collection[str]) -> None:
    for node in file.nodes_that_make(names):
        if node.op_type == "Range":
            b = file.builder(node)
            mirrored = b.op("Range", *(b.op("Neg", b.wrap(each)) for each in node.inputs))
            file.replace(node, b.op("Neg", mirrored))


def _may_be_negative(survey: Survey, node: onnx.NodeProto) -> bool:
    start, _, step = (_constants(survey, name) for name in node.input)
    return not step or min([*start, *step]) < 0


def _constants(survey: Survey, name: str) -> list[int]:
    maker = survey.makers.get(name)
    if maker and maker.op_type == "Cast":
        return _constants(survey, maker.input[0])
    return survey.integers(name)
