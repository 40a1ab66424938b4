"""Computing in a wider type where ONNX, or ONNX Runtime, lacks an operator for a narrow one."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import torch

from onnxscript_ops._interface import TORCH_TYPES, Builder, Value

from .protos import Survey

if TYPE_CHECKING:
    import onnx_ir as ir

    from .file import File

_INDEXED = ("GatherND", "ScatterND")
_SMALL = (torch.bool, torch.int8, torch.int16)
_NARROW = (torch.uint8, torch.int8, torch.int16)
_WHOLE = (torch.bool, *_NARROW, torch.int32, torch.int64)
_ROUNDINGS = ("Floor", "Ceil", "Round")
_TESTS_OF_FLOATS = ("IsNaN", "IsInf")
# For each operator: the dtypes that it lacks, and which inputs have that dtype.
_LACKING: dict[str, tuple[tuple[torch.dtype, ...], slice]] = {
    "Where": (_SMALL, slice(1, 3)),
    **dict.fromkeys(("Max", "Min"), ((torch.bool, torch.int16), slice(None))),
    **dict.fromkeys(("Add", "Mul", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"), ((torch.bool,), slice(None))),
    **dict.fromkeys(("ReduceMax", "ReduceMin", "ArgMax", "ArgMin"), ((torch.bool, torch.int16), slice(0, 1))),
    **dict.fromkeys(_INDEXED, ((torch.int32,), slice(1, 2))),
    "Clip": ((torch.int16,), slice(None)),
    "Relu": ((torch.int16, torch.uint8, torch.int64), slice(None)),
    **dict.fromkeys(("MatMul", "Einsum", "Pow"), (_NARROW, slice(None))),
    **dict.fromkeys(("Trilu", "ReduceSum", "CumSum"), (_NARROW, slice(0, 1))),
    **dict.fromkeys((*_ROUNDINGS, *_TESTS_OF_FLOATS), (_WHOLE, slice(None))),
    "Unique": ((torch.bool, torch.uint8, torch.int16, torch.int32), slice(None)),
    "NonZero": ((torch.int8, torch.int16, torch.float64), slice(None)),
    "Pad": ((torch.int16,), slice(0, 3, 2)),
    "TopK": ((torch.bool,), slice(0, 1)),
    "Sign": ((torch.bool,), slice(None)),
    "Neg": ((torch.uint8,), slice(None)),
}
_EXTREMES = ("Max", "Min", "Clip")
_INTEGERS = (torch.uint8, torch.int8, torch.int32, torch.int64)
_BOOL_REDUCTIONS_FROM, _INTEGER_RELU_FROM, _INTEGER_EXTREMES_FROM = 20, 14, 12
_OWN_RESULT_TYPE = ("Less", "Greater", "Arg", "NonZero", *_INDEXED, *_TESTS_OF_FLOATS)


def find(survey: Survey) -> set[str]:
    """The results of nodes that have no kernel for their dtype."""
    found = set()
    for node in (each for each in survey.nodes if each.op_type in _LACKING and not each.domain):
        lacking, inputs = _LACKING[node.op_type]
        if node.op_type == "Relu" and survey.opset < _INTEGER_RELU_FROM:
            lacking = (*lacking, torch.int8, torch.int32)
        if node.op_type in _EXTREMES and survey.opset < _INTEGER_EXTREMES_FROM:
            lacking = (*lacking, *_INTEGERS)
        dtype = TORCH_TYPES.get(survey.type_codes.get(node.input[inputs][0], 0))
        is_added = dtype == torch.bool and node.op_type.startswith("Reduce") and survey.opset >= _BOOL_REDUCTIONS_FROM
        if dtype is not None and dtype in lacking and not is_added:
            found.add(node.output[0])
    return found


def widen(file: File, names: Collection[str]) -> None:
    for node in file.nodes_that_make(names):
        if node.op_type in _LACKING:
            file.replace(node, *_widened(file, node))


def _widened(file: File, node: ir.Node) -> list[Value]:
    """The node's results, computed in a wider type."""
    import onnx_ir as ir

    b = file.builder(node)
    narrow_places = range(len(node.inputs))[_LACKING[node.op_type][1]]
    narrow = node.inputs[narrow_places[0]]
    assert narrow is not None
    dtype = TORCH_TYPES[file.survey.type_codes[narrow.name or ""]]
    inputs = [None if each is None else b.wrap(each) for each in node.inputs]
    if node.op_type in _ROUNDINGS:
        return [b.op("Identity", b.wrap(narrow))]
    if node.op_type == "Relu":
        x = b.cast(b.wrap(narrow), torch.int64)
        return [b.cast(b.where(x > 0, x, 0), dtype)]
    if node.op_type in _EXTREMES and file.opset < _INTEGER_EXTREMES_FROM:
        return [b.op("Cast", _by_comparing(b, node.op_type, inputs), to=dtype)]

    for place in narrow_places:
        given = inputs[place]
        if given is not None:
            inputs[place] = b.cast(given, _wide_dtype(node.op_type))
    raw_inputs = [None if each is None else each.raw for each in inputs]
    wide = ir.node(node.op_type, raw_inputs, dict(node.attributes), num_outputs=len(node.outputs))
    first, *others = map(b.wrap, b.add(wide))
    if not node.op_type.startswith(_OWN_RESULT_TYPE):
        first = b.op("Cast", first, to=dtype)
    return [first, *others]


def _wide_dtype(op_type: str) -> torch.dtype:
    if op_type in _TESTS_OF_FLOATS:
        return torch.float32
    if op_type == "NonZero":
        return torch.bool
    if op_type in (*_INDEXED, "Unique"):
        return torch.int64
    return torch.int32


def _by_comparing(b: Builder, op_type: str, inputs: Sequence[Value | None]) -> Value:
    result, *others = [None if each is None else b.cast(each, torch.int64) for each in inputs]
    steps = {"Clip": [b.maximum, b.minimum], "Max": [b.maximum] * len(others), "Min": [b.minimum] * len(others)}
    for step, other in zip(steps[op_type], others):
        if other is not None:
            result = step(result, other)
    assert result is not None
    return result
