"""Bringing a file's opset to one that the passes on draws are written for."""

from __future__ import annotations

import onnx
import onnx.version_converter

from onnxscript_ops._interface import LOWEST_OPSET, UnsupportedError, first_line

from .._finish.protos import all_nodes, may_draw, opset_of, without_weights
from .messages import all_within

_FIRST_IR_WITH_CONSTANT_WEIGHTS = 4
_FIRST_OPSET_WITHOUT_IS_TEST = 7


def spell_the_default_domain_as_empty(model: onnx.ModelProto) -> None:
    """It may also be called "ai.onnx", which ONNX's own tools do not all know."""
    for owner in (model, *model.functions):
        for entry in owner.opset_import:
            if entry.domain == "ai.onnx":
                entry.domain = ""
    for node in all_within(model, onnx.NodeProto):
        if node.domain == "ai.onnx":
            node.domain = ""


def raise_an_old_opset(model: onnx.ModelProto) -> None:
    """Only if the file draws."""
    opset = opset_of(model)
    nodes = list(all_nodes(model))
    if opset >= LOWEST_OPSET:
        return
    if opset < _FIRST_OPSET_WITHOUT_IS_TEST and any(map(_is_an_old_dropout_that_is_on, nodes)):
        raise _refusal(opset, "it has a Dropout in training mode")
    if not any(may_draw(node.op_type, node.domain, len(node.input)) for node in nodes):
        return
    if any(node.op_type == "Resize" and _attribute(node, "mode", b"nearest") == b"nearest" for node in nodes):
        raise _refusal(opset, "its Resize has no equal at a later opset")
    try:
        converted = onnx.version_converter.convert_version(without_weights(model), LOWEST_OPSET)
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise _refusal(opset, f"onnx.version_converter fails ({first_line(error)})") from None
    for node in all_nodes(converted):
        if node.op_type == "Resize":
            _keep_the_old_sampling(node)
    _take_over(model, converted)


def _refusal(opset: int, cause: str) -> UnsupportedError:
    return UnsupportedError(
        f"The file's opset {opset} cannot be raised to {LOWEST_OPSET}, which its draws need: {cause}. "
        f"Export the model again at opset {LOWEST_OPSET} or higher."
    )


def _attribute(node: onnx.NodeProto, name: str, default: object) -> object:
    return next((onnx.helper.get_attribute_value(each) for each in node.attribute if each.name == name), default)


def _is_an_old_dropout_that_is_on(node: onnx.NodeProto) -> bool:
    return node.op_type == "Dropout" and not _attribute(node, "is_test", 0)


def _keep_the_old_sampling(resize: onnx.NodeProto) -> None:
    """The converter leaves a Resize with the new defaults, which place its samples otherwise."""
    old = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    kept = [each for each in resize.attribute if each.name not in old]
    del resize.attribute[:]
    resize.attribute.extend([*kept, *(onnx.helper.make_attribute(name, value) for name, value in old.items())])


def _take_over(model: onnx.ModelProto, converted: onnx.ModelProto) -> None:
    """The converted nodes and their new constants. All else stays the original's."""
    graph = model.graph
    known = {each.name for each in graph.initializer}
    graph.initializer.extend(each for each in converted.graph.initializer if each.name not in known)
    del graph.node[:]
    graph.node.extend(converted.graph.node)
    for entry in model.opset_import:
        if entry.domain == "":
            entry.version = LOWEST_OPSET
    if model.ir_version < _FIRST_IR_WITH_CONSTANT_WEIGHTS:
        # Until then every weight is listed as an input too, which from then on means that a request may replace it.
        fed = [each for each in graph.input if each.name not in known]
        del graph.input[:]
        graph.input.extend(fed)
    lowest_ir_version = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", LOWEST_OPSET)])
    model.ir_version = max(model.ir_version, lowest_ir_version)
