"""Running ONNX's own checker and type inference, so that a file that cannot load does not pass in silence."""

from __future__ import annotations

import re

import onnx

from onnxscript_ops._interface import Export, describe, frames_in

from . import protos

_NODE_NAME = re.compile(r"(?:node name: |Name: |name: )([^\s),]+)")


def check_validity(outline: onnx.ModelProto, export: Export) -> bool:
    try:
        onnx.checker.check_model(outline, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        complaint = " ".join(str(error).partition("\n(op_type")[0].split())[:300]
        names = _NODE_NAME.findall(str(error))[:1]
        node = next((each for each in protos.all_nodes(outline) if each.name in names), None)
        export.warn_once(
            "invalid",
            f"{describe_node(node) if node else 'The file'} is not valid ONNX, so a runtime may refuse the file: "
            f"{complaint} Try the other exporter (dynamo=True or False), or a higher opset_version.",
        )
        return False
    return True


def describe_node(node: onnx.NodeProto) -> str:
    notes = {each.key: each.value for each in node.metadata_props}
    # dynamo lists the modules from the outside in, and then the node. TorchScript puts them in the node's name.
    scopes = re.findall(r"'([^']*)'", notes.get("pkg.torch.onnx.name_scopes", ""))
    module = scopes[-2] if len(scopes) > 1 else ".".join(node.name.split("/")[1:-1])
    where = describe(module, frames_in(notes.get("pkg.torch.onnx.stack_trace", "")))
    return f"The {node.op_type} node {node.name!r}{where and f' in {where}'}"
