"""Writing placed terms as an ONNX graph."""

from __future__ import annotations

import itertools
import os
from collections import ChainMap
from collections.abc import Collection, Iterable, MutableMapping
from typing import cast

import onnx_ir as ir
import torch

from onnxscript_ops._interface import Export, Facts, FileBuilder, Value, guards

from .placement import Block, If
from .stack import Line, Stack
from .terms import Form, Kind, Node, Term

BRANCH_IN = "The Python branch in "
Values = ChainMap[Term, ir.Value]  # those of the innermost graph come first


class Names:
    """Hands out names that no other value or node of the file has, in any body."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)
        self._numbers = itertools.count(1)

    def new(self, stem: str | None) -> str:
        name = stem = stem or "value"
        while name in self._taken:
            name = f"{stem}_{next(self._numbers)}"
        self._taken.add(name)
        return name


class Writer:
    def __init__(self, names: Names, axis_names: Collection[str], opset: int, export: Export) -> None:
        self._names = names
        self._axis_names = axis_names
        self._opset = opset
        self._export = export
        self._node_names = Names(())

    def builder(self, graph: ir.Graph) -> FileBuilder:
        return FileBuilder(graph, None, self._opset, self._export, lambda _: self._names.new("joined"))

    def write(self, block: Block, graph: ir.Graph, values: Values) -> None:
        for step in block.steps:
            if isinstance(step, If):
                self._write_if(step, graph, values)
            elif step.kind is Kind.GUARD:
                self._write_guard(step, graph, values)
            else:
                self._write_node(step, graph, values)

    def result(self, value: ir.Value, graph: ir.Graph) -> ir.Value:
        """Each output of a graph must be made by a node in it, and be no other output."""
        maker = value.producer()
        if maker is not None and maker.graph is graph and not value.is_graph_output():
            return value
        (copy,) = self.builder(graph).add(ir.node("Identity", [value]))
        copy.type = value.type
        copy.shape = value.shape
        return copy

    def _write_if(self, step: If, graph: ir.Graph, values: Values) -> None:
        sides = {}
        for name, block in (("then_branch", step.if_true), ("else_branch", step.if_false)):
            body = sides[name] = ir.Graph([], [], nodes=[], name=self._names.new(name))
            inner = values.new_child()
            self.write(block, body, inner)
            for term in block.results:
                body.outputs.append(self.result(inner[term], body))
        condition = values[step.selects[0].terms[0]]
        node = ir.node("If", [condition], sides, num_outputs=len(step.selects))
        where = Stack(cast(tuple[Line, ...], step.selects[0].operator.key), instruction=0).where
        node.doc_string = f"{BRANCH_IN}{os.path.basename(where)}"
        made = self.builder(graph).add(node)
        for select, value in zip(step.selects, made):
            values[select.outputs[0]] = self._described(value, select.outputs[0].form)

    def _write_guard(self, node: Node, graph: ir.Graph, values: Values) -> None:
        b = self.builder(graph)
        if not node.inputs:
            made = guards.all_clear(b)
        else:
            answer, where = cast(tuple[bool, str], node.operator.key)
            earlier = Value(b, values[node.terms[0]], Facts(torch.int64, ()))
            condition = Value(b, values[node.terms[1]], Facts(torch.bool, ()))
            made = guards.guard(b, earlier, condition, answer, self._node_names.new(guards.message(where)))
        values[node.outputs[0]] = self._described(made.raw, node.outputs[0].form)

    def _write_node(self, node: Node, graph: ir.Graph, values: Values) -> None:
        source = node.operator.source
        assert isinstance(source, ir.Node)
        inputs = [None if term is None else self._value(term, graph, values) for term in node.inputs]
        own_inputs = inputs[: len(source.inputs)]
        captured = inputs[len(source.inputs) :]
        made = self._copy(source, own_inputs, dict(zip(node.operator.captured, captured)))
        graph.append(made)
        is_on_a_side = len(values.maps) > 1
        varying = [values[term] for term in node.terms if not term.node.is_constant]
        for term, value, old in zip(node.outputs, made.outputs, source.outputs):
            values[term] = value
            if old.name:
                self._described(value, term.form)
            if is_on_a_side:
                _forget_sizes_of_this_side(value, varying)

    def _value(self, term: Term, graph: ir.Graph, values: Values) -> ir.Value:
        """Shape inference and OpenVINO do not look outside a body for axes, so a body gets its own small constants."""
        source = term.node.operator.source
        is_literal = isinstance(source, ir.Node) and source.op_type == "Constant" and term.form.rank in (0, 1)
        if is_literal and term not in values.maps[0]:
            self._write_node(term.node, graph, values)
        return values[term]

    def _copy(
        self, source: ir.Node, inputs: list[ir.Value | None], copies: MutableMapping[ir.Value, ir.Value | None]
    ) -> ir.Node:
        """A copy of a node, with new names. `copies` gives the new value for each old one that its bodies use."""
        attributes = [
            ir.AttrGraph(name, self._copy_body(each.as_graph(), copies))
            if each.type == ir.AttributeType.GRAPH
            else each
            for name, each in source.attributes.items()
        ]
        outputs = [ir.Value(name=old.name and self._names.new(old.name), type=old.type) for old in source.outputs]
        return ir.Node(
            source.domain,
            source.op_type,
            inputs,
            attributes,
            outputs=outputs,
            name=self._node_names.new(source.name or source.op_type),
            version=source.version,
            doc_string=source.doc_string,
            metadata_props=dict(source.metadata_props),
        )

    def _copy_body(self, body: ir.Graph, copies: MutableMapping[ir.Value, ir.Value | None]) -> ir.Graph:
        made = ir.Graph([], [], nodes=[], name=self._names.new(body.name))
        for old in (*body.inputs, *body.initializers.values()):
            name = self._names.new(old.name)
            new = copies[old] = ir.Value(name=name, type=old.type, shape=old.shape, const_value=old.const_value)
            if old.const_value is None:
                made.inputs.append(new)
            else:
                made.register_initializer(new)
        for node in body:
            made.append(self._copy(node, [None if each is None else copies[each] for each in node.inputs], copies))
            copies.update(zip(node.outputs, made[-1].outputs))
        for old in body.outputs:
            output = copies[old]
            assert output is not None
            made.outputs.append(self.result(output, made))
        return made

    def _described(self, value: ir.Value, form: Form) -> ir.Value:
        """The name of a size that is no input's may mean something else on another path."""
        value.type = form.type
        if form.shape is not None:
            kept = [size if isinstance(size, int) or size in self._axis_names else None for size in form.shape]
            value.shape = ir.Shape(kept)
        return value


def _forget_sizes_of_this_side(result: ir.Value, inputs: Iterable[ir.Value]) -> None:
    """Behind `if n == 1`, torch declares that `x * 1` has one row.

    onnxscript's optimizer drops that product, and would then declare the same of `x`, on every side.
    """
    if result.shape is None:
        return
    sizes = list(result.shape)
    for each in inputs:
        if each.shape is not None and len(each.shape) != len(sizes):
            continue
        for axis, size in enumerate(sizes):
            is_free = each.shape is None or not isinstance(each.shape[axis], int)
            if is_free and isinstance(size, int):
                sizes[axis] = ir.SymbolicDim(None)
    result.shape = ir.Shape(sizes)
