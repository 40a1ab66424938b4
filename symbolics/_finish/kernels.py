"""Warning of nodes that ONNX Runtime has no kernel for, so that it will not load the file."""

from __future__ import annotations

import functools
import importlib.util

import onnx

from onnxscript_ops._interface import Export

from . import protos
from .validity import describe_node

_Type = onnx.TensorProto
# What nearly every file has, and every runtime runs.
_USUAL_TYPES = {_Type.FLOAT, _Type.FLOAT16}
_ANY_TYPE = {
    *"Cast Concat Constant ConstantOfShape Expand Flatten Gather Identity If Loop Reshape Shape Size Slice".split(),
    *"Split Squeeze Transpose Unsqueeze And Not Or".split(),
}
_INDEX_ARITHMETIC = {"Add", "Sub", "Mul", "Div", "Mod", "Equal", "Less", "Greater", "Range", "Where", "ReduceProd"}


def warn_of_missing_kernels(survey: protos.Survey, export: Export) -> None:
    """Asks the installed ONNX Runtime, one node of each kind at a time."""
    for node in survey.nodes:
        if node.domain or node.op_type in _ANY_TYPE or any(name and name not in survey.types for name in node.input):
            continue
        codes = tuple(survey.types[name].elem_type if name else 0 for name in node.input)
        lead = codes[node.op_type == "Where"] if codes else _Type.FLOAT
        if lead in (0, *_USUAL_TYPES) or (lead == _Type.INT64 and node.op_type in _INDEX_ARITHMETIC):
            continue
        if protos.is_random(node) or not export.claim(("kernel", node.op_type, codes)):
            continue
        if _is_missing(_alone(node, codes, survey.opset).SerializeToString()):
            dtype = onnx.helper.tensor_dtype_to_np_dtype(lead).name
            export.warn_once(
                "kernel",
                f"{describe_node(node, export)} computes in {dtype}, which the installed ONNX Runtime has no "
                "kernel for, so it will not load the file. Cast that operator's input with .float(), and its "
                "result back.",
            )


def _alone(node: onnx.NodeProto, codes: tuple[int, ...], opset: int) -> onnx.ModelProto:
    make = onnx.helper
    inputs = {name: make.make_tensor_value_info(name, code, None) for name, code in zip(node.input, codes) if name}
    outputs = [make.make_empty_tensor_value_info(name) for name in node.output if name]
    graph = make.make_graph([node], "node", list(inputs.values()), outputs)
    return make.make_model_gen_version(graph, opset_imports=[make.make_opsetid("", opset)])


@functools.lru_cache(maxsize=256)
def _is_missing(model: bytes) -> bool:
    if importlib.util.find_spec("onnxruntime") is None:
        return False
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        return "NOT_IMPLEMENTED" in str(error)
    return False
