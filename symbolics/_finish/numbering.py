"""Numbering draws as they happen, which in a Loop or after an If is known only at run time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Union

import onnx_ir as ir
import torch

from onnxscript_ops._interface import Facts, UnsupportedError, Value

from .draws import find_draws
from .file import Draw, File, bodies
from .record import Entry, entries

Number = Union[int, ir.Value]  # an int, or an int64 scalar in the graph


def number_draws(file: File, entries: Sequence[Entry], values: dict[str, ir.Value]) -> dict[str, Number]:
    """For the name of each draw's value, how many draws the model has made before it."""
    stated = {each.value: each.number for each in entries if each.value and each.number is not None}
    if stated:
        return {name: stated_number(file, number) for name, number in stated.items()}
    return _Numbering(file, entries, values).numbers


def stated_number(file: File, number: int | str) -> Number:
    """From its form in the record."""
    if isinstance(number, int):
        return number
    return file.values_by_name[number]


def numbers_of_draws(file: File) -> dict[Draw, Number]:
    """The same, for the draws that `find_draws` has found."""
    by_name = number_draws(file, entries(file), {draw.value.name or "": draw.value for draw in file.draws})
    return {draw: by_name[draw.value.name or ""] for draw in file.draws}


def attach_numbers(file: File) -> None:
    """Give each random node of one path its number as a second input, which Finish takes off again.

    The join of paths moves draws and merges them, so their numbers cannot be counted afterwards.
    """
    find_draws(file)
    for position, draw in enumerate(file.draws):
        if draw.scope.in_body:  # names may repeat between bodies
            draw.value.name = f"{draw.value.name}_{position}"
    for draw, number in numbers_of_draws(file).items():
        b = file.builder(draw.node)
        scalar = b.const(number).raw if isinstance(number, int) else number
        draw.node.resize_inputs(2)
        draw.node.replace_input_with(1, scalar)
        draw.node.attributes["seed"] = ir.AttrFloat32("seed", file.export.mark(draw.site, draw.shape))
    file.tidy()


class _Numbering:
    def __init__(self, file: File, entries: Sequence[Entry], values: dict[str, ir.Value]) -> None:
        self._file = file
        self.numbers: dict[str, Number] = {}
        owners = {body: node for node, _ in file.nodes() for body in bodies(node)}
        graphs: dict[int, Any] = {each.block: values[each.value].graph for each in entries if each.value}
        graphs[0] = file.model.graph
        # For each graph in program order: its draws, and its nodes whose bodies draw.
        self._steps: dict[Any, list[Entry | ir.Node]] = defaultdict(list)
        for entry in entries:
            graph: Any = values[entry.value].graph if entry.value else graphs.get(entry.block)
            self._steps[graph].append(entry)
            while (owner := owners.pop(graph, None)) is not None:
                graph = owner.graph
                if owner not in self._steps[graph][-1:]:
                    self._steps[graph].append(owner)
        self._count(file.model.graph, 0)

    def _count(self, graph: ir.Graph, number: Number) -> Number:
        """Number the draws of a graph, starting from `number`. Returns the number that comes after them."""
        start = number
        since = 0
        seen = set()
        for step in self._steps[graph]:
            if isinstance(step, Entry):
                if step.value:
                    self.numbers[step.value] = self._plus(graph, start, since)
                since += 1
            elif step not in seen:
                seen.add(step)
                start = self._through(step, self._plus(graph, start, since))
                since = 0
        return self._plus(graph, start, since)

    def _plus(self, graph: ir.Graph, number: Number, more: int) -> Number:
        if isinstance(number, int):
            return number + more
        return (self._scalar(graph, number) + more).raw

    def _scalar(self, graph: ir.Graph, number: Number) -> Value:
        b = self._file.builder(graph)
        if isinstance(number, int):
            return b.const(number)
        return Value(b, number, Facts(torch.int64, ()))

    def _result(self, body: ir.Graph, number: Number) -> ir.Value:
        made = self._file.builder(body).op("Identity", self._scalar(body, number)).raw
        made.type = ir.TensorType(ir.DataType.INT64)
        made.shape = ir.Shape([])
        return made

    def _through(self, node: ir.Node, number: Number) -> Number:
        """Give a node one more output: the number after its bodies have run."""
        if node.op_type == "If":
            position = len(node.outputs)
            for body in bodies(node):
                body.outputs.append(self._result(body, self._count(body, number)))
        elif node.op_type == "Loop" and node.graph is not None:
            (body,) = bodies(node)
            position = len(node.inputs) - 2  # after the other carried values
            node.resize_inputs(len(node.inputs) + 1)
            node.replace_input_with(len(node.inputs) - 1, self._scalar(node.graph, number).raw)
            body.inputs.append(ir.val(self._file.new_name("symbolics_count"), ir.DataType.INT64, []))
            body.outputs.insert(position + 1, self._result(body, self._count(body, body.inputs[-1])))
        else:
            raise UnsupportedError(
                f"a draw inside the {node.op_type} node {node.name!r} cannot be numbered. Draw before it, or "
                'use noise="runtime".'
            )
        # A new node, since a Loop's new output is not its last.
        attributes = list(node.attributes.values())
        longer = ir.Node("", node.op_type, node.inputs, attributes, num_outputs=len(node.outputs) + 1)
        outputs = list(self._file.builder(node).add(longer))
        after = outputs.pop(position)
        longer.name = node.name
        longer.doc_string = node.doc_string
        longer.metadata_props.update(node.metadata_props)
        self._file.replace(node, *outputs)
        return after
