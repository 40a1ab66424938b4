"""Mending a Cast to float32 whose result a float16 converter has declared as float16, so that the file does not load.

onnxconverter-common leaves such a node after every `bernoulli` and dropout.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

import onnx

from .protos import Survey

if TYPE_CHECKING:
    from .file import File


def find(survey: Survey) -> set[str]:
    """The casts to float32 whose result is declared as float16."""
    found = set()
    for node in survey.nodes:
        if node.op_type != "Cast" or node.domain:
            continue
        gives_float32 = any(each.name == "to" and each.i == onnx.TensorProto.FLOAT for each in node.attribute)
        if gives_float32 and survey.type_codes.get(node.output[0]) == onnx.TensorProto.FLOAT16:
            found.add(node.output[0])
    return found


def cast_to_float16(file: File, names: Collection[str]) -> None:
    import onnx_ir as ir

    for node in file.nodes_that_make(names):
        if node.op_type == "Cast":
            node.attributes["to"] = ir.AttrInt64("to", onnx.TensorProto.FLOAT16)
            file.has_changed = True
