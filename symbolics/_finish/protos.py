"""Reading a ModelProto, and making a light copy of a model for ONNX's own tools."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import onnx
import onnx_ir as ir

_LARGEST_KEPT = 1024  # elements: shape inference reads the small initializers


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    pending = [node for graph in (model.graph, *model.functions) for node in graph.node]
    for node in pending:
        yield node
        pending.extend(inner for attribute in node.attribute for inner in attribute.g.node)


def without_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which each large or external initializer has become an input."""
    graph, inputs = model.graph, {each.name: each for each in model.graph.input}
    small = []
    for tensor in graph.initializer:
        if math.prod(tensor.dims) <= _LARGEST_KEPT and tensor.data_location != onnx.TensorProto.EXTERNAL:
            small.append(tensor)
        elif tensor.name not in inputs:
            inputs[tensor.name] = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
    light = onnx.helper.make_graph(
        graph.node, graph.name, list(inputs.values()), graph.output, small, value_info=graph.value_info
    )
    return onnx.ModelProto(
        ir_version=model.ir_version, opset_import=model.opset_import, graph=light, functions=model.functions
    )


def outline_of(model: ir.Model) -> onnx.ModelProto:
    """`without_weights` for an onnx-ir model, whose weights are not read."""
    with contextlib.ExitStack() as undo:
        for value in model.graph.initializers.values():
            tensor: Any = value.const_value
            if tensor is not None and tensor.size > _LARGEST_KEPT:
                undo.callback(setattr, value, "const_value", tensor)
                value.const_value = ir.ExternalTensor("", None, None, tensor.dtype, shape=tensor.shape, name=value.name)
        return without_weights(ir.serde.serialize_model(model))
