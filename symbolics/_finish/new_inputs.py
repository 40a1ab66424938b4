"""What the two noise modes that add inputs share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnxscript_ops._interface import UnsupportedError

from .file import File
from .protos import is_random


def require_opset(file: File, lowest: int) -> None:
    if file.draws and file.opset < lowest:
        raise UnsupportedError(
            f"{file.draws[0].describe()} cannot be exported: noise={file.export.settings.noise!r} needs opset "
            f"{lowest}, and this file has opset {file.opset}. Export with opset_version={lowest} or higher."
        )


def check_draws(file: File) -> None:
    """Only the user's own translations leave draws that we have not numbered."""
    covered = {draw.node for draw in file.draws}
    for node, _ in file.nodes():
        if is_random(node) and node not in covered:
            raise UnsupportedError(
                f"the {node.op_type} node {node.name!r} cannot take its noise from a request. Build it from "
                'RandomUniformLike in your own translation, or use noise="runtime".'
            )
    for draw in (each for each in file.draws if each.site is None):
        file.export.warn_once(
            "unnumbered",
            f"{draw.describe()} comes from a translation of your own, so its place among the draws is not known and "
            "symbolics.replay may not match the file. Leave that operator to symbolics.",
        )


def add_input(file: File, name: str, dtype: ir.DataType, shape: Sequence[Any]) -> ir.Value:
    """After the user's inputs, and before any weights that are inputs too."""
    graph = file.model.graph
    fed = [each for each in graph.inputs if each.name not in graph.initializers]
    if any(each.name == name for each in (*fed, *graph.outputs)):
        way_out = "Rename it" if file.export.is_a_repair else "Give yours another through input_names or output_names"
        raise UnsupportedError(
            f"noise={file.export.settings.noise!r} adds an input named {name!r}, and the model has an input or output "
            f"of that name. {way_out}."
        )
    other = file.values_by_name.get(name)
    if other is not None:
        other.name = file.new_name(name)
    graph.inputs.insert(len(fed), value := ir.val(name, dtype, shape))
    return value
