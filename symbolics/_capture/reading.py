"""Reading one path's ONNX graph into the table of terms."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from onnxscript_ops._interface import Export, PathFile

from .._finish.file import File, bodies, survey_of
from .._finish.numbering import attach_numbers
from .._finish.protos import is_random
from .terms import Form, Kind, Operator, Shape, Table, Term


@dataclass
class PathTerms:
    outputs: list[Term]
    conditions: dict[int, Term]
    inputs: dict[int, ir.Value]  # by their places
    declared_outputs: list[ir.Value]


def read_path(file: PathFile, table: Table, export: Export) -> PathTerms:
    """Enter one path's graph in the table, where it shares the nodes and weights that other paths have too."""
    model = file.model
    graph = file.model.graph
    declared = [ir.Value(name=each.name, type=each.type, shape=each.shape) for each in graph.outputs]
    for output in graph.outputs:  # the tracer declares the example's sizes where it knows no better
        if output.producer() is not None:
            output.shape = None
    # As outputs, the conditions are followed through the passes below.
    graph.outputs.extend(file.conditions.values())
    if model.functions:
        InlinePass()(model)
    attach_numbers(File(model, export))

    reader = _Reader(file, table, export)
    for node in graph:
        reader.read(node)
    terms = [reader.term(value) for value in graph.outputs]
    conditions = dict(zip(file.conditions, terms[len(declared) :]))
    fed = [each for each in graph.inputs if each.const_value is None]
    inputs = {file.input_places[each.name or ""]: each for each in fed}
    for value in graph.initializers.values():  # a copy that the table has already need not stay in memory
        if value not in reader.first_weights:
            value.const_value = None
    return PathTerms(terms[: len(declared)], conditions, inputs, declared)


def shape_of(value: ir.Value) -> Shape:
    if value.shape is None:
        return None
    return tuple(size if isinstance(size, int) else size.value for size in value.shape)


class _Reader:
    def __init__(self, file: PathFile, table: Table, export: Export) -> None:
        self._file = file
        self._table = table
        self._export = export
        self._survey = survey_of(file.model)
        self._terms: dict[ir.Value, Term] = {}
        self._repeats: Counter[Hashable] = Counter()
        self.first_weights: set[ir.Value] = set()

    def term(self, value: ir.Value) -> Term:
        if value not in self._terms:
            node = self._table.node(self._leaf(value), [], [self._form(value)])
            if node.operator.source is value:
                self.first_weights.add(value)
            self._terms[value] = node.outputs[0]
        return self._terms[value]

    def read(self, node: ir.Node) -> None:
        if (node.domain, node.op_type) == ("", "Identity") and node.inputs[0] is not None:
            self._terms[node.outputs[0]] = self.term(node.inputs[0])
            return
        captured: list[ir.Value] = []
        key = self._key(node, {}, captured)
        inputs = [None if value is None else self.term(value) for value in (*node.inputs, *captured)]
        if any(map(_may_draw, _with_inner_nodes(node))):
            kind = Kind.DRAW
        else:
            kind = Kind.ONNX
        if kind is Kind.DRAW:  # two draws of one path are never the same value
            self._repeats[key, tuple(inputs)] += 1
            key = key, self._repeats[key, tuple(inputs)]
        forms = [self._form(value) for value in node.outputs]
        made = self._table.node(Operator(kind, key, node, captured), inputs, forms)
        self._terms.update(zip(node.outputs, made.outputs))

    def _leaf(self, value: ir.Value) -> Operator:
        """The operator for a value that no node makes: an input or a weight."""
        if value.const_value is None:
            return Operator(Kind.INPUT, self._file.input_places[value.name or ""], value)
        # Folded weights have other names on each path.
        key: Hashable
        if value.name in self._file.stored_names:
            key = value.name
        else:
            key = _tensor_key(value.const_value)
        return Operator(Kind.WEIGHT, key, value)

    def _form(self, value: ir.Value) -> Form:
        inferred = self._survey.types.get(value.name or "")
        code = inferred.elem_type if inferred is not None else 0
        type_ = value.type
        if type_ is None and code:
            type_ = ir.TensorType(ir.DataType(code))
        shape = shape_of(value)
        rank = self._survey.facts(value.name).rank if shape is None else len(shape)
        return Form(type_, rank, shape)

    def _key(self, node: ir.Node, local: dict[ir.Value, int], captured: list[ir.Value]) -> Hashable:
        """All about a node but its inputs. `local` numbers the values of the bodies around it."""
        attributes = []
        for name, attribute in sorted(node.attributes.items()):
            if attribute.type == ir.AttributeType.GRAPH:
                attributes.append((name, self._body_key(attribute.as_graph(), local, captured)))
            elif attribute.type == ir.AttributeType.TENSOR:
                attributes.append((name, _tensor_key(attribute.as_tensor())))
            elif name == "seed" and attribute.value in self._export.marks:
                attributes.append((name, self._export.marks[attribute.value].shape))
            else:
                attributes.append((name, repr(attribute.value)))
        return node.op_identifier(), tuple(attributes), tuple(bool(each.name) for each in node.outputs)

    def _body_key(self, body: ir.Graph, local: dict[ir.Value, int], captured: list[ir.Value]) -> Hashable:
        """Equal for bodies that compute the same, whatever their names. Adds the outer values to `captured`."""

        def reference(value: ir.Value | None) -> Hashable:
            if value is None:
                return None
            if value in local:
                return local[value]
            if value not in captured:
                captured.append(value)
            return "outer", captured.index(value)

        steps: list[Hashable] = [len(body.inputs)]
        for value in (*body.inputs, *body.initializers.values()):
            local[value] = len(local)
            if value.const_value is None:
                steps.append(None)
            else:
                steps.append(_tensor_key(value.const_value))
        for node in body:
            steps.append((self._key(node, local, captured), tuple(map(reference, node.inputs))))
            for value in node.outputs:
                local[value] = len(local)
        return tuple(steps), tuple(map(reference, body.outputs))


def _tensor_key(tensor: ir.TensorProtocol) -> Hashable:
    return tensor.dtype, str(tensor.shape), hashlib.sha256(tensor.tobytes()).digest()


def _with_inner_nodes(node: ir.Node) -> Iterator[ir.Node]:
    yield node
    for body in bodies(node):
        yield from ir.traversal.RecursiveGraphIterator(body)


def _may_draw(node: ir.Node) -> bool:
    return is_random(node) or node.op_type == "Dropout" or node.domain != ""
