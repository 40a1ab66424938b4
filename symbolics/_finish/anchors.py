"""Keeping optimizers from folding a draw into a constant, by taking its shape from the elements of an input."""

from __future__ import annotations

import functools

import onnx_ir as ir
import torch

from onnxscript_ops._interface import NORMAL, ONNX_TYPES, TORCH_TYPES, Facts, Value, streams

from .file import File

# How many leading inputs an operator reads the elements of, where that is not all.
_READS = {"Shape": 0, "Size": 0, "CastLike": 1, "EyeLike": 0}


def tie_draws_to_an_input(file: File) -> None:
    """Make each draw depend on an input of the file, so that no optimizer takes it for a constant."""
    fed = _fed_values(file)
    anchor = functools.cache(lambda: _anchor(file))
    passed: dict[ir.Node, ir.Value] = {}
    for draw in file.draws:
        if draw.node.inputs[0] in fed:
            continue
        b = file.builder(draw.node)
        scalar = anchor()
        for call in draw.scope.calls:
            scalar = passed[call] = passed.get(call) or _pass_into(file, call, scalar)
        source = Value(b, scalar, Facts(torch.bool, ()))
        dtype = draw.dtype if draw.kind == NORMAL else torch.bool
        draw.node.attributes["dtype"] = ir.AttrInt64("dtype", ONNX_TYPES[draw.dtype])
        if dtype == draw.dtype:
            del draw.node.attributes["dtype"]
        file.has_changed = True
        file.release(draw.node.inputs[0])
        draw.node.replace_input_with(0, streams.tied_to(b, source, file.sizes(b, draw), dtype).raw)


def imply_the_dtype_of_normals(file: File) -> None:
    """onnxconverter-common converts a RandomNormalLike's input and output to float16, and forgets its `dtype`."""
    for draw in file.draws:
        template = draw.node.inputs[0]
        assert template is not None
        if draw.kind == NORMAL and file.survey.type_codes.get(template.name or "") == ONNX_TYPES[draw.dtype]:
            draw.node.attributes.pop("dtype", None)


def _inputs(file: File) -> list[ir.Value]:
    graph = file.model.graph
    return [each for each in graph.inputs if each.name not in graph.initializers]


def _fed_values(file: File) -> set[ir.Value | None]:
    """Those that are computed from the elements of an input. A body's own inputs do not count, to be safe."""
    fed: set[ir.Value | None] = set(_inputs(file))
    for node in ir.traversal.RecursiveGraphIterator(file.model.graph):
        if file.function_of(node) is None and fed.intersection(node.inputs[: _READS.get(node.op_type)]):
            fed.update(node.outputs)
    return fed


def _anchor(file: File) -> ir.Value:
    """A boolean scalar that no optimizer can compute ahead of time."""
    graph = file.model.graph
    b = file.builder(graph[0])
    if not _inputs(file) and file.export.spare_input:
        name, (dtype, shape) = file.export.spare_input
        graph.inputs.insert(0, ir.val(name, ir.DataType(ONNX_TYPES[dtype or torch.float32]), shape))
    tensors = (each for each in _inputs(file) if isinstance(each.type, ir.TensorType) and each.dtype in TORCH_TYPES)
    source = next(tensors, None)
    if source:
        return streams.anchor(b, b.wrap(source)).raw
    if file.export.settings.runtime:  # which lacks the operator below, or folds it
        return b.const(True, torch.bool).raw
    # With no input to go by, use the one kind of operator that onnxslim never folds.
    scale = b.multi_op("DynamicQuantizeLinear", 3, b.const([1.0], torch.float32))[1]
    return b.cast(scale, torch.bool).raw


def _pass_into(file: File, call: ir.Node, value: ir.Value) -> ir.Value:
    function = file.function_of(call)
    assert function is not None
    call.resize_inputs(len(function.inputs) + 1)
    call.replace_input_with(len(function.inputs), value)
    function.inputs.append(ir.Value(name="symbolics_anchor"))
    return function.inputs[-1]
