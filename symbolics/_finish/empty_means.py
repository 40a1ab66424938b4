"""The mean of no elements, as in `losses[mask].mean()`. PyTorch gives NaN, ONNX leaves it open, and runtimes give 0.

    y = ReduceMean(x)           y = Where(Size(x) == 0, NaN, ReduceMean(x))

That is done only over an axis whose size may be a count from the data.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import TYPE_CHECKING

import onnx

from onnxscript_ops._interface import FileBuilder, Value

from .protos import Survey

if TYPE_CHECKING:
    import onnx_ir as ir

    from .file import File

_COUNTING = ("NonZero", "Compress")


def find(survey: Survey) -> set[str]:
    means = [node for node in survey.nodes if node.op_type == "ReduceMean"]
    if not means or not any(node.op_type in _COUNTING for node in survey.nodes):
        return set()
    sizes = _Sizes(survey)
    counted = _values_with_a_count(survey, sizes)
    typed = [node for node in means if survey.facts(node.input[0]).dtype is not None]
    return {node.output[0] for node in typed if node.input[0] in counted and _reduces_a_count(survey, sizes, node)}


def give_nan(file: File, names: Collection[str]) -> None:
    for node in file.nodes_that_make(names):
        if node.op_type == "ReduceMean":
            b = file.builder(node)
            x = b.wrap(node.inputs[0])
            dtype = file.survey.facts(x.raw.name).dtype
            assert dtype is not None
            is_empty = b.op("Equal", b.op("Size", x), 0)
            nan = b.const(math.nan, dtype)
            file.replace(node, b.op("Where", is_empty, nan, _mean_again(b, file.survey, node, x)))


def _mean_again(b: FileBuilder, survey: Survey, node: ir.Node, x: Value) -> Value:
    """With its axes counted from the front. An older ONNX Runtime ignores a negative one for an empty input."""
    import onnx_ir as ir

    rank = survey.facts(x.raw.name).rank
    axes = survey.axes_of(survey.makers[node.outputs[0].name or ""])
    if rank and axes:
        keeps_axes = bool(node.attributes.get_int("keepdims", 1))
        return b.reduce("Mean", x, [axis % rank for axis in axes], keep=keeps_axes)
    (raw,) = b.add(ir.node(node.op_type, node.inputs, dict(node.attributes)))
    return b.wrap(raw)


class _Sizes:
    def __init__(self, survey: Survey) -> None:
        self._types = survey.types
        inputs = survey.outline.graph.input
        self._of_the_inputs = {size.dim_param for each in inputs for size in each.type.tensor_type.shape.dim} - {""}

    def are_open(self, name: str) -> list[bool] | None:
        """For each axis, whether its size is neither fixed nor that of an input. None for an unknown rank."""
        found = self._types.get(name)
        if found is None or not found.HasField("shape"):
            return None
        return [not (size.HasField("dim_value") or size.dim_param in self._of_the_inputs) for size in found.shape.dim]


def _values_with_a_count(survey: Survey, sizes: _Sizes) -> set[str]:
    """Those with an open size that are computed from a selection."""
    counted: set[str] = set()
    for node in survey.nodes:
        sources = node.input[:1] if node.op_type.startswith("Scatter") else node.input
        if node.op_type not in _COUNTING and counted.isdisjoint(sources):
            continue
        for name in node.output:
            are_open = sizes.are_open(name)
            if are_open is None or any(are_open):
                counted.add(name)
    return counted


def _reduces_a_count(survey: Survey, sizes: _Sizes, mean: onnx.NodeProto) -> bool:
    axes = survey.axes_of(mean)
    are_open = sizes.are_open(mean.input[0])
    if not axes:
        return True
    if not are_open:
        return 0 in axes
    # A count is taken to be on the first open axis. A norm over the others stays as runtimes fuse it.
    first_open = are_open.index(True)
    return first_open in [axis % len(are_open) for axis in axes]
