"""Running ONNX's own checker and type inference, so that a file that cannot load does not pass in silence."""

from __future__ import annotations

import re

import onnx

from onnxscript_ops._interface import Export, describe, frames_in

from . import protos

_NODE_NAME = re.compile(r"(?:node name: |Name: |name: )([^\s),]+)")


def require_validity(survey: protos.Survey) -> None:
    """Raises ONNX's own complaint."""
    if isinstance(survey.checked, Exception):
        raise survey.checked


def check_validity(survey: protos.Survey, export: Export) -> bool:
    """Whether the file passes ONNX's checker. If it does not, warns and names the node."""
    try:
        require_validity(survey)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        complaint = " ".join(str(error).partition("\n(op_type")[0].split())[:300]
        names = _NODE_NAME.findall(str(error))[:1]
        node = next((each for each in survey.nodes if each.name in names), None)
        export.is_unsound = True
        way_out = "Try the other exporter (dynamo=True or False), or a higher opset_version"
        if export.is_a_repair:
            way_out = "Export the model again"
        culprit = describe_node(node, export) if node else "The file"
        export.warn_once(
            "invalid",
            f"{culprit} is not valid ONNX, so a runtime may refuse the file: {complaint} {way_out}.",
        )
        return False
    return True


def describe_node(node: onnx.NodeProto, export: Export) -> str:
    """With the aten operator and the place in the model that it comes from, as far as those are known."""
    notes = {each.key: each.value for each in node.metadata_props}
    # dynamo lists the modules from the outside in, and then the node.
    scopes = re.findall(r"'([^']*)'", notes.get("pkg.torch.onnx.name_scopes", ""))
    where = describe("".join(scopes[-2:-1]), frames_in(notes.get("pkg.torch.onnx.stack_trace", "")))
    operator = "".join(re.findall(r"target=torch\.ops\.\w+\.(\w+)", notes.get("pkg.torch.onnx.fx_node", ""))[:1])
    where = where or export.locate(node.output[0])
    return f"The {node.op_type} node {node.name!r}{operator and f' of {operator}'}{where and f' in {where}'}"
