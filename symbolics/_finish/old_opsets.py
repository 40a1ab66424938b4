"""Refusing what PyTorch gets wrong below opset 11, and no lowering can mend."""

from __future__ import annotations

import onnx

from onnxscript_ops._interface import LOWEST_OPSET, Export

from .protos import Survey, is_random
from .validity import describe_node

_SEPARATE_DRAWS_FROM = 10
_WAY_OUT = f"Export with opset_version={LOWEST_OPSET} or higher."


def refuse_at_an_old_opset(survey: Survey, export: Export) -> None:
    """Below the opsets that we write for, refuse what would be wrong and cannot be repaired."""
    if survey.opset >= LOWEST_OPSET:
        return
    for node in filter(_interpolates_linearly, survey.nodes):
        export.refuse_if_strict(
            f"{describe_node(node, export)} cannot be exported: at opset {survey.opset} it places its samples "
            f"otherwise than PyTorch. {_WAY_OUT}"
        )
    draws = [node for node in survey.nodes if is_random(node)]
    if len(draws) > 1 and survey.opset < _SEPARATE_DRAWS_FROM and export.settings.seed is None:
        export.refuse_if_strict(
            f"{describe_node(draws[1], export)} cannot be exported: at opset {survey.opset} its noise would depend on "
            f"another draw's. {_WAY_OUT}"
        )


def _interpolates_linearly(node: onnx.NodeProto) -> bool:
    modes = [each.s for each in node.attribute if each.name == "mode"]
    return node.op_type in ("Upsample", "Resize") and modes == [b"linear"]
