"""Cutting the Loops out of a flat ONNX graph, at its markers.

A body is all that follows from its INDEX and ENTER markers. What the round computes from neither stays outside, and is
computed once.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import onnx_ir as ir
import torch

from .._core.errors import UnsupportedError
from .._core.export import Export
from .._core.file_builder import FileBuilder
from .._core.value import Value
from .labels import ENTER, FIRST, INDEX, LEAVE, STACK, Label

_Markers = Sequence[tuple[Label, ir.Node]]


def cut_at_markers(model: ir.Model, label_of: Callable[[ir.Node], Label | None], export: Export) -> None:
    markers: dict[int, list[tuple[Label, ir.Node]]] = defaultdict(list)
    for node in model.graph:
        label = label_of(node)
        if label:
            markers[label.loop].append((label, node))
    for number in sorted(markers, reverse=True):  # an inner loop before the one around it
        _Cut(model, number, markers[number], export).make_loop()
        model.graph.sort()


class _Cut:
    def __init__(self, model: ir.Model, number: int, markers: _Markers, export: Export) -> None:
        self._graph = model.graph
        self._markers = markers
        self._name = f"symbolics_loop_{number}"
        self._body = ir.Graph([], [], nodes=[], name=self._name)
        self._names = (f"{self._name}_{each}" for each in itertools.count())
        opset = model.opset_imports[""]
        self._outside = FileBuilder(self._graph, None, opset, export, lambda stem: next(self._names))
        self._inside = FileBuilder(self._body, None, opset, export, lambda stem: next(self._names))

    def make_loop(self) -> None:
        ((_, index),) = self._with_role(INDEX)
        enters = dict(self._with_role(ENTER))
        leaves = [(slot, node) for slot, node in self._with_role(LEAVE) if slot in enters or _is_used(node)]
        firsts = dict(self._with_role(FIRST))
        stacks = self._with_role(STACK)
        body_nodes = self._following([index, *enters.values()])
        if any(value.is_graph_output() for node in body_nodes for value in node.outputs):
            raise UnsupportedError("the exporter has tied an output to a single round of a loop")

        self._begin_body(index)
        starts = [self._carry(enters.get(slot), leave) for slot, leave in leaves]
        self._graph.remove(body_nodes)
        self._body.extend(body_nodes)
        for _, marker in (*leaves, *stacks):
            self._add_output(self._source(marker))

        later_rounds = self._outside.wrap(self._source(index)) - 1
        inputs = [later_rounds.raw, self._outside.const(True, torch.bool).raw, *starts]
        loop = ir.node("Loop", inputs, {"body": self._body}, num_outputs=len(leaves) + len(stacks))
        results = self._outside.add(loop)
        for (_, leave), result in zip(leaves, results):
            self._replace(leave, result)
        for (slot, stack), later in zip(stacks, results[len(leaves) :]):
            first = self._outside.unsqueeze(self._outside.wrap(self._source(firsts[slot])), [0])
            self._replace(stack, self._outside.concat([first, self._outside.wrap(later)], 0).raw)
        self._graph.remove([node for _, node in self._markers], safe=True)

    def _with_role(self, role: str) -> list[tuple[int, ir.Node]]:
        return [(label.slot, node) for label, node in self._markers if label.role == role]

    def _following(self, starts: Sequence[ir.Node]) -> list[ir.Node]:
        """The nodes between these markers and the others, in order."""
        markers = {node for _, node in self._markers}
        varying = {node.outputs[0] for node in starts}
        found = []
        for node in self._graph:
            if node not in markers and not varying.isdisjoint(_values_read_by(node)):
                found.append(node)
                varying.update(node.outputs)
        return found

    def _begin_body(self, index: ir.Node) -> None:
        """Give it the two inputs and the one output that every body has."""
        rounds_done = self._add_input(ir.DataType.INT64, 0)
        goes_on = self._add_input(ir.DataType.BOOL, 0)
        self._add_output(goes_on)
        number: Value = self._inside.wrap(rounds_done) + 1
        number.raw.type = rounds_done.type
        number.raw.shape = rounds_done.shape
        index.outputs[0].replace_all_uses_with(number.raw)

    def _carry(self, enter: ir.Node | None, leave: ir.Node) -> ir.Value:
        """Add the body's input for one carried tensor. Returns its first value."""
        carried = self._outside.wrap(leave.outputs[0])
        assert carried.dtype is not None and leave.outputs[0].dtype is not None
        rank = self._outside.rank(carried)
        entering = self._add_input(leave.outputs[0].dtype, rank)
        if enter is None:  # the body runs at least once, and does not read it
            return self._outside.full([1] * rank, 0, carried.dtype).raw
        enter.outputs[0].replace_all_uses_with(entering)
        return self._source(enter)

    def _add_input(self, dtype: ir.DataType, rank: int) -> ir.Value:
        value = ir.val(next(self._names), dtype, [None] * rank)
        self._body.inputs.append(value)
        return value

    def _add_output(self, value: ir.Value) -> None:
        assert value.shape is not None
        (copy,) = self._inside.add(ir.node("Identity", [value]))
        copy.type = value.type
        copy.shape = ir.Shape([None] * value.shape.rank())
        self._body.outputs.append(copy)

    def _replace(self, marker: ir.Node, result: ir.Value) -> None:
        """By a copy, which keeps the marker's name and shape. Those may be an output's."""
        (old,) = marker.outputs
        (new,) = self._outside.add(ir.node("Identity", [result]))
        new.type = old.type
        new.shape = old.shape
        new.name = old.name
        old.replace_all_uses_with(new, replace_graph_outputs=True)

    @staticmethod
    def _source(marker: ir.Node) -> ir.Value:
        source = marker.inputs[0]
        assert source is not None
        return source


def _is_used(node: ir.Node) -> bool:
    return bool(node.outputs[0].uses()) or node.outputs[0].is_graph_output()


def _values_read_by(node: ir.Node) -> Iterator[ir.Value | None]:
    """Also in its bodies."""
    yield from node.inputs
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            for inner in attribute.as_graph():
                yield from _values_read_by(inner)
