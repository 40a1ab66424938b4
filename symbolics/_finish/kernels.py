"""Warning of nodes that ONNX Runtime has no kernel for, so that it will not load the file."""

from __future__ import annotations

import functools
import importlib.util

import onnx

from onnxscript_ops._interface import TORCH_TYPES, Export, streams

from . import protos
from .validity import describe_node

_Type = onnx.TensorProto
# What nearly every file has, and every runtime runs.
_USUAL_TYPES = {_Type.FLOAT, _Type.FLOAT16}
_MOVES = set("Cast Concat Expand Flatten Gather Identity Reshape Slice Split Squeeze Transpose Unsqueeze".split())
_STRUCTURE = set("Constant ConstantOfShape If Loop Shape Size And Not Or".split())
_CPU = "CPUExecutionProvider"
_INDEX_ARITHMETIC = {"Add", "Sub", "Mul", "Div", "Mod", "Equal", "Less", "Greater", "Range", "Where", "ReduceProd"}


def warn_of_missing_kernels(survey: protos.Survey, export: Export) -> None:
    """Asks the installed ONNX Runtime, one node of each kind at a time."""
    for node in survey.nodes:
        if node.op_type in _STRUCTURE or node.domain or not node.output:
            continue
        lead = _working_type(survey, node)
        if _surely_runs(node, lead, survey.opset) or any(name and name not in survey.type_codes for name in node.input):
            continue
        codes = tuple(survey.type_codes[name] if name else 0 for name in node.input)
        if not export.claim(("kernel", node.op_type, lead, codes)):
            continue
        providers = _providers_that_lack(alone(node, codes, survey.opset))
        if providers:
            dtype = str(TORCH_TYPES.get(lead, _Type.DataType.Name(lead))).removeprefix("torch.")
            way_out = "Cast that operator's input with .float(), and its result back"
            if export.is_a_repair:
                way_out = "Export the model again, in another dtype or at an opset below 22"
            elif lead == _Type.FLOAT:
                way_out = f"Export with opset_version={streams.FIRST_OPSET_WITHOUT_KERNELS - 1} or lower"
            export.warn_once(
                "kernel",
                f"{describe_node(node, export)} has no kernel for {dtype} at opset {survey.opset} in the installed "
                f"ONNX Runtime ({', '.join(providers)}), which will not load the file. {way_out}.",
            )


def _working_type(survey: protos.Survey, node: onnx.NodeProto) -> int:
    if protos.is_random(node) or not node.input:
        return survey.type_codes.get(node.output[0], 0)
    if node.op_type == "Where":  # whose first input is the condition
        return survey.type_codes.get(node.input[1], 0)
    return survey.type_codes.get(node.input[0], 0)


def _surely_runs(node: onnx.NodeProto, lead: int, opset: int) -> bool:
    """Spares most exports the import of ONNX Runtime."""
    if lead == 0:
        return True
    if protos.is_random(node):  # at a late opset they have a warning of their own
        return lead in (_Type.FLOAT, _Type.DOUBLE) or opset >= streams.FIRST_OPSET_WITHOUT_KERNELS
    if opset >= streams.FIRST_OPSET_WITHOUT_KERNELS or lead == _Type.BFLOAT16:
        return False
    return lead in _USUAL_TYPES or node.op_type in _MOVES or (lead == _Type.INT64 and node.op_type in _INDEX_ARITHMETIC)


def alone(node: onnx.NodeProto, codes: tuple[int, ...], opset: int) -> bytes:
    """A file of that one node, with inputs of these types. Nodes of one kind give the same file."""
    make = onnx.helper
    names = [name and f"in{place}" for place, name in enumerate(node.input)]
    results = [name and f"out{place}" for place, name in enumerate(node.output)]
    node = onnx.NodeProto(op_type=node.op_type, input=names, output=results, attribute=node.attribute)
    inputs = {name: make.make_tensor_value_info(name, code, None) for name, code in zip(node.input, codes) if name}
    outputs = [make.make_empty_tensor_value_info(name) for name in node.output if name]
    graph = make.make_graph([node], "node", list(inputs.values()), outputs)
    return make.make_model_gen_version(graph, opset_imports=[make.make_opsetid("", opset)]).SerializeToString()


def runs_already(survey: protos.Survey, node: onnx.NodeProto) -> bool:
    """Whether the installed ONNX Runtime loads such a node."""
    codes = tuple(survey.type_codes.get(name, 0) for name in node.input)
    return loads(alone(node, codes, survey.opset)) is True


def loads(model: bytes) -> bool | None:
    """With any provider. None if ONNX Runtime is not installed."""
    errors = _errors_by_provider(model)
    if not errors:
        return None
    return None in errors.values()


def _providers_that_lack(model: bytes) -> tuple[str, ...]:
    """None of them, if any has a kernel."""
    errors = _errors_by_provider(model)
    is_missing = "NOT_IMPLEMENTED" in (errors.get(_CPU) or "") and None not in errors.values()
    if not is_missing:
        return ()
    return tuple(errors)


@functools.lru_cache(maxsize=256)
def _errors_by_provider(model: bytes) -> dict[str, str | None]:
    """As far as the first that loads it."""
    if importlib.util.find_spec("onnxruntime") is None:
        return {}
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    others = [each for each in onnxruntime.get_available_providers() if each not in (_CPU, "AzureExecutionProvider")]
    errors: dict[str, str | None] = {}
    for provider in (_CPU, *others):
        try:
            onnxruntime.InferenceSession(model, options, providers=[provider])
        except Exception as error:
            errors[provider] = str(error)
        else:
            return {**errors, provider: None}
    return errors
