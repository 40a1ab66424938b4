"""The operator that marks the ends of a loop's body in a trace, until the ONNX Loop is cut out of the flat graph."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, NamedTuple

import torch

from onnxscript_ops._interface import ONNX_TYPES, Export, Facts, Label, cut_loops, labels

from .. import private_torch
from ..private_torch import GraphContext
from . import facts

if TYPE_CHECKING:
    import onnx_ir as ir

KIND = "symbolics::traced_loop_value"
_DOMAIN = "symbolics"
_NO_AXIS = -1


class Marker(NamedTuple):
    label: Label
    source: torch.Value
    # These two are only read, so that the marker hangs on them.
    rounds: torch.Value | None = None  # the count of a STACK's pieces
    after: torch.Value | None = None  # another marker, which the exporter must keep as long as this one
    open_axis: int | None = None  # whose size changes from round to round


@functools.cache
def _library() -> torch.library.Library:
    """It has no kernel, so the exporter folds no marker."""
    library = torch.library.Library(_DOMAIN, "FRAGMENT")
    operands = "Tensor source, Tensor? count, Tensor? after"
    library.define(f"traced_loop_value({operands}, str role, int loop, int slot, int open_axis) -> Tensor")
    return library


def insert(graph: torch.Graph, marker: Marker, example: torch.Tensor) -> torch.Value:
    """At the end of an open trace. `example` is what it gives in this run."""
    _library()
    none = private_torch.constant(graph, None)
    operands = [marker.source, marker.rounds or none, marker.after or none]
    open_axis = _NO_AXIS if marker.open_axis is None else marker.open_axis
    operands += [private_torch.constant(graph, each) for each in (*marker.label, open_axis)]
    output = graph.insertNode(private_torch.create(graph, KIND, operands)).output()
    output.inferTypeFrom(example)
    return output


def trace_as(graph: torch.Graph, marker: Marker, tensor: torch.Tensor) -> torch.Tensor:
    """From now on the tensor stands for a new marker."""
    private_torch.set_traced_value(tensor, insert(graph, marker, tensor))
    return tensor


def role_of(node: torch.Node) -> str:
    """Empty for a node that is no marker."""
    if node.kind() != KIND:
        return ""
    return str(node.inputsAt(3).toIValue())


def is_unknown(marker: torch.Node) -> bool:
    """Whether it is an index, or has a size that changes from round to round."""
    return role_of(marker) in (labels.INDEX, labels.SPARE_INDEX) or marker.inputsAt(6).toIValue() != _NO_AXIS


def loop_of(marker: torch.Node) -> int:
    return int(marker.inputsAt(4).toIValue())  # type: ignore[call-overload]


def converted(
    g: GraphContext, source: torch.Value, count: torch.Value, after: torch.Value, *rest: torch.Value
) -> torch.Value:
    """A node of our own domain, which the exporter can neither look into nor remove."""
    role, *numbers = map(facts.constant, rest)
    loop, slot, open_axis = map(int, numbers)
    traced = facts.read(g.original_node.output())
    assert traced.rank is not None
    if traced.dtype == torch.float64 and not facts.shape_of(source):  # which the exporter may compute in float32
        source = g.op("Cast", source, to_i=ONNX_TYPES[torch.float64])
    operands = [each for each in (source, count, after) if not each.node().mustBeNone()]
    output = g.op(f"{_DOMAIN}::LoopValue", *operands, role_s=role, loop_i=loop, slot_i=slot)

    known = list(facts.shape_of(source) or ())
    if role == labels.STACK:
        known.insert(0, None)
    if len(known) != traced.rank:
        known = [None] * traced.rank
    if open_axis != _NO_AXIS:
        known[open_axis] = None
    facts.write(output, Facts(traced.dtype, tuple(known)))
    return output


def cut(model: ir.Model, export: Export) -> None:
    """Make the Loops of a converted path."""
    import onnx_ir as ir

    markers = {node: _label_of(node) for node in model.graph if node.domain == _DOMAIN and node.op_type == "LoopValue"}
    if not markers:
        return
    # The exporter writes down the types of the markers' own values only.
    for node, label in markers.items():
        source = node.inputs[0]
        (output,) = node.outputs
        assert source is not None and output.shape is not None
        source.type = source.type or output.type
        if source.shape is None:
            source.shape = ir.Shape([None] * (output.shape.rank() - (label.role == labels.STACK)))
    cut_loops(model, markers.get, export)
    if not any(node.domain == _DOMAIN for node in model.graph.all_nodes()):
        del model.opset_imports[_DOMAIN]


def _label_of(node: ir.Node) -> Label:
    attributes = node.attributes
    return Label(attributes["role"].as_string(), attributes["loop"].as_int(), attributes["slot"].as_int())
