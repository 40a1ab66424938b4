"""Turning the Loop of a convolution with a dynamic group count into a Scan, which TorchScript cannot write.

ONNX Runtime keeps each result of a Loop and joins them at the end. A Scan writes them into place, in half the memory.

    Loop(count, true) { (i, going) -> (going, piece) }    becomes    Scan(Range(count)) { i -> piece }
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

import onnx

from .protos import Survey

if TYPE_CHECKING:
    import onnx_ir as ir

    from .file import File


def find(survey: Survey) -> set[str]:
    return {node.output[0] for node in survey.nodes if _is_a_loop_over_groups(node)}


def _is_a_loop_over_groups(node: onnx.NodeProto) -> bool:
    """It carries nothing, convolves, and never ends early."""
    if node.op_type != "Loop" or len(node.input) != 2 or len(node.output) != 1:
        return False
    body = node.attribute[0].g
    convolves = any(each.op_type in ("Conv", "ConvTranspose") for each in body.node)
    going = body.input[1].name
    copies = (each.output[0] for each in body.node if each.op_type == "Identity" and each.input[0] == going)
    has_a_rank = body.output[1].type.tensor_type.HasField("shape")  # which ONNX Runtime's Scan needs
    return convolves and has_a_rank and body.output[0].name in (going, *copies)


def turn_into_scans(file: File, names: Collection[str]) -> None:
    for node in file.nodes_that_make(names):
        if node.op_type == "Loop":
            body = node.attributes.pop("body").as_graph()
            _remove_the_condition(body)
            b = file.builder(node)
            file.replace(node, b.op("Scan", b.arange(b.wrap(node.inputs[0])), body=body, num_scan_inputs=1))


def _remove_the_condition(body: ir.Graph) -> None:
    copy = body.outputs.pop(0).producer()
    if copy is not None:
        body.remove(copy, safe=True)
    body.inputs.pop(1)
