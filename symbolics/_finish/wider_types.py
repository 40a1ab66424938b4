"""Computing in a wider type where ONNX, or ONNX Runtime, lacks an operator for a narrow one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch

from onnxscript_ops._interface import TORCH_TYPES, Builder, Value

from .protos import Survey

if TYPE_CHECKING:
    from .file import File

_INDEXED = ("GatherND", "ScatterND")
_SMALL = (torch.bool, torch.int8, torch.int16)
# For each operator: the dtypes that it lacks, and which inputs have that dtype.
_LACKING: dict[str, tuple[tuple[torch.dtype, ...], slice]] = {
    "Where": (_SMALL, slice(1, 3)),
    **dict.fromkeys(("Max", "Min"), ((torch.bool, torch.int16), slice(None))),
    **dict.fromkeys(("Add", "Mul", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"), ((torch.bool,), slice(None))),
    **dict.fromkeys(("ReduceMax", "ReduceMin", "ArgMax", "ArgMin"), ((torch.bool, torch.int16), slice(0, 1))),
    **dict.fromkeys(_INDEXED, ((torch.int32,), slice(1, 2))),
    "Clip": ((torch.int16,), slice(None)),
    "Relu": ((torch.int16, torch.uint8, torch.int64), slice(None)),
}
_INTEGERS = (torch.uint8, torch.int8, torch.int32, torch.int64)
_BOOL_REDUCTIONS_FROM, _INTEGER_RELU_FROM, _INTEGER_EXTREMES_FROM = 20, 14, 12
_OWN_RESULT_TYPE = ("Less", "Greater", "Arg", *_INDEXED)


def narrow_nodes(survey: Survey) -> dict[str, torch.dtype]:
    """The dtype of each node that lacks a kernel, by the name of its output."""
    found = {}
    for node in (each for each in survey.nodes if each.op_type in _LACKING and not each.domain):
        lacking, inputs = _LACKING[node.op_type]
        if node.op_type == "Relu" and survey.opset < _INTEGER_RELU_FROM:
            lacking = (*lacking, torch.int8, torch.int32)
        if node.op_type in ("Max", "Min", "Clip") and survey.opset < _INTEGER_EXTREMES_FROM:
            lacking = (*lacking, *_INTEGERS)
        dtype = TORCH_TYPES.get(survey.type_codes.get(node.input[inputs][0], 0))
        is_added = dtype == torch.bool and node.op_type.startswith("Reduce") and survey.opset >= _BOOL_REDUCTIONS_FROM
        if dtype is not None and dtype in lacking and not is_added:
            found[node.output[0]] = dtype
    return found


def widen(file: File) -> None:
    narrow = narrow_nodes(file.survey)
    for node, _ in list(file.nodes()):
        if node.op_type in _LACKING and (dtype := narrow.get(node.outputs[0].name or "")) is not None:
            b, own = file.builder(node), _LACKING[node.op_type][1]
            inputs = [None if each is None else b.wrap(each) for each in node.inputs]
            if node.op_type == "Relu":
                x = b.cast(b.wrap(node.inputs[0]), torch.int64)
                file.replace(node, b.cast(b.where(x > 0, x, 0), dtype))
                continue
            if node.op_type in ("Max", "Min", "Clip") and file.opset < _INTEGER_EXTREMES_FROM:
                file.replace(node, b.op("Cast", _by_comparing(b, node.op_type, inputs), to=dtype))
                continue
            inputs[own] = [
                each and b.cast(each, torch.int64 if node.op_type in _INDEXED else torch.int32) for each in inputs[own]
            ]
            wide = b.op(node.op_type, *inputs, **{name: each.value for name, each in node.attributes.items()})
            file.replace(node, wide if node.op_type.startswith(_OWN_RESULT_TYPE) else b.op("Cast", wide, to=dtype))


def _by_comparing(b: Builder, op_type: str, inputs: Sequence[Value | None]) -> Value:
    result, *others = (each and b.cast(each, torch.int64) for each in inputs)
    extreme = b.maximum if op_type == "Max" else b.minimum
    steps = [b.maximum, b.minimum] if op_type == "Clip" else [extreme] * len(others)
    for step, other in zip(steps, others):
        result = result if other is None else step(result, other)
    assert result is not None
    return result
