"""Computing in float32 each node that the installed ONNX Runtime cannot compute in bfloat16.

PyTorch's own CPU kernels do the same, and round each result. The weights, inputs and outputs stay in bfloat16.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

import onnx
import torch

from . import protos
from .kernels import alone, loads

if TYPE_CHECKING:
    import onnx_ir as ir

    from .file import File

_NARROW = onnx.TensorProto.BFLOAT16
_WIDE = onnx.TensorProto.FLOAT
_LEFT_ALONE = ("Cast", "CastLike", "Constant", "If", "Loop", "Scan")


def find(survey: protos.Survey) -> set[str]:
    if _NARROW not in survey.type_codes.values():
        return set()
    nodes = (node for node in survey.nodes if node.op_type not in _LEFT_ALONE and not node.domain)
    return {node.output[0] for node in nodes if not protos.is_random(node) and _lacks_a_kernel(survey, node)}


def widen(file: File, names: Collection[str]) -> None:
    """Compute these nodes in float32, between casts."""
    import onnx_ir as ir

    for node in file.nodes_that_make(names):
        b = file.builder(node)
        inputs = [
            b.op("Cast", b.wrap(each), to=torch.float32).raw if _is_narrow(file, each) else each for each in node.inputs
        ]
        attributes = dict(node.attributes)
        if node.op_type == "ConstantOfShape":
            fill = attributes["value"].as_tensor().numpy().astype("float32")
            attributes["value"] = ir.AttrTensor("value", ir.tensor(fill))
        wide = b.add(ir.node(node.op_type, inputs, attributes, num_outputs=len(node.outputs)))
        results = [
            b.op("Cast", b.wrap(new), to=torch.bfloat16) if _is_narrow(file, old) else new
            for old, new in zip(node.outputs, wide)
        ]
        file.replace(node, *results)


def _is_narrow(file: File, value: ir.Value | None) -> bool:
    return value is not None and file.survey.type_codes.get(value.name or "") == _NARROW


def _lacks_a_kernel(survey: protos.Survey, node: onnx.NodeProto) -> bool:
    """And has one for float32."""
    codes = tuple(survey.type_codes.get(name, 0) for name in node.input)
    if node.op_type == "ConstantOfShape":
        is_narrow = survey.type_codes.get(node.output[0]) == _NARROW
        return is_narrow and loads(alone(node, codes, survey.opset)) is False
    if _NARROW not in codes or loads(alone(node, codes, survey.opset)) is not False:
        return False
    return bool(loads(alone(node, tuple(_WIDE if each == _NARROW else each for each in codes), survey.opset)))
