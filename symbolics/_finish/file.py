"""The file that the passes work on, and its draws."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir
import torch

from onnxscript_ops._interface import (
    Export,
    Facts,
    FileBuilder,
    Ints,
    Shape,
    Site,
    Value,
    streams,
)

from . import protos


def survey_of(model: ir.Model) -> protos.Survey:
    """Made without reading the weights."""
    with contextlib.ExitStack() as undo:
        for value in model.graph.initializers.values():
            tensor = value.const_value
            if tensor is not None and (tensor.size > protos.LARGEST_KEPT or _has_no_data(tensor)):
                undo.callback(setattr, value, "const_value", tensor)
                name = value.name or ""
                shape = ir.Shape(tensor.shape.numpy())
                value.const_value = ir.ExternalTensor("", None, None, tensor.dtype, shape=shape, name=name)
        return protos.Survey(protos.without_weights(ir.serde.serialize_model(model)))


def _has_no_data(tensor: ir.TensorProtocol) -> bool:
    """As a weight on torch's meta device."""
    raw = getattr(tensor, "raw", None)
    return isinstance(raw, torch.Tensor) and raw.is_meta


def bodies(node: ir.Node) -> list[ir.Graph]:
    return [each.as_graph() for each in node.attributes.values() if each.type == ir.AttributeType.GRAPH]


@dataclass(frozen=True)
class Scope:
    """Where a node is."""

    calls: tuple[ir.Node, ...] = ()  # of local functions, from the outside in
    in_body: bool = False  # of a Loop or an If


@dataclass(eq=False)
class Draw:
    """A node that gives a standard normal or a unit uniform, in the shape of its one input."""

    node: ir.Node
    kind: str
    dtype: torch.dtype
    shape: Shape | None
    scope: Scope
    site: Site | None = None  # None for a node that the user's own translation made
    number: int | ir.Value | None = None  # among the draws of a run, where a join of paths has put it on the node

    @property
    def value(self) -> ir.Value:
        return self.node.outputs[0]

    def describe(self) -> str:
        if self.site is None:
            return f"node {self.node.name}"
        if not self.site.where:
            return self.site.operator
        return f"{self.site.operator} in {self.site.where}"


class File:
    def __init__(self, model: ir.Model, export: Export, survey: protos.Survey | None = None) -> None:
        self.survey = survey or protos.Survey(onnx.ModelProto())  # of the file as the exporter made it
        self.has_changed = False
        self.model = model
        self.export = export
        self.opset = model.opset_imports.get("", 0)
        self.draws: list[Draw] = []  # in program order
        self.streams = streams.Streams(export.settings.seed)
        self._orphans: list[ir.Value | None] = []
        self._numbers = itertools.count()
        names = [*model.graph.initializers]
        for node, _ in self.nodes():
            names += [node.name or "", *(value.name or "" for value in node.outputs)]
        self._prefixes = {name.partition("/")[0] for name in names}

    def function_of(self, node: ir.Node) -> ir.Function | None:
        return self.model.functions.get(node.op_identifier())

    def nodes(
        self, graph: ir.Graph | ir.Function | None = None, scope: Scope | None = None
    ) -> Iterator[tuple[ir.Node, Scope]]:
        """Each node, as often as a call or body leads to it."""
        scope = scope or Scope()
        if graph is None:
            graph = self.model.graph
        for node in graph:
            yield node, scope
            function = self.function_of(node)
            if function is not None:
                yield from self.nodes(function, Scope((*scope.calls, node), scope.in_body))
            for body in bodies(node):
                yield from self.nodes(body, Scope(scope.calls, in_body=True))

    def nodes_that_make(self, names: Collection[str]) -> list[ir.Node]:
        """Those whose first output has one of these names."""
        return [node for node, _ in self.nodes() if node.outputs and node.outputs[0].name in names]

    def builder(self, place: ir.Node | ir.Graph) -> FileBuilder:
        """For new nodes before a node, or at the end of a graph."""
        if isinstance(place, ir.Graph):
            return FileBuilder(place, None, self.opset, self.export, self.new_name)
        assert place.graph is not None
        return FileBuilder(place.graph, place, self.opset, self.export, self.new_name)

    def new_name(self, stem: str) -> str:
        candidates = (f"{stem}_{number}" for number in self._numbers)
        return next(name for name in candidates if name not in self._prefixes)

    def described(self, b: FileBuilder, value: ir.Value) -> Value:
        """One of the exporter's values, with what ONNX can infer about it."""
        return Value(b, value, self.survey.facts(value.name))

    def constant(self, value: ir.Value | None) -> list[Any] | None:
        """Its elements, if it is one."""
        if value is None or value.is_graph_input():
            return None
        tensor = ir.convenience.get_const_tensor(value)
        if tensor is None:
            return None
        return tensor.numpy().ravel().tolist()

    def template(self, b: FileBuilder, draw: Draw) -> Value:
        source = draw.node.inputs[0]
        return Value(b, source, Facts(b.wrap(source).dtype, draw.shape))

    def sizes(self, b: FileBuilder, draw: Draw) -> Ints:
        """A draw's shape, read from where its template got it if that is at hand."""
        template = self.template(b, draw)
        maker = template.raw.producer()
        if not template.is_static and maker is not None and maker.op_type == "ConstantOfShape":
            return Value(b, maker.inputs[0], Facts(torch.int64, b.wrap(maker.inputs[0]).shape))
        return b.shape(template)

    @functools.cached_property
    def values_by_name(self) -> dict[str | None, ir.Value]:
        made = (each for node, _ in self.nodes() for each in node.outputs)
        return {each.name: each for each in (*self.model.graph.initializers.values(), *made)}

    def replace(self, node: ir.Node, *values: Value | ir.Value) -> None:
        """New values take over the uses and the names of a node's outputs."""
        graph = node.graph
        assert graph is not None
        self.has_changed = True
        for old, each in zip(node.outputs, values):
            new = each.raw if isinstance(each, Value) else each
            if new.producer() is not None:
                new.name = old.name
                new.type = old.type
                new.shape = old.shape
            old.replace_all_uses_with(new, replace_graph_outputs=True)
        self.release(*node.inputs)
        graph.remove(node, safe=True)

    def release(self, *values: ir.Value | None) -> None:
        """These may have lost their last use."""
        self._orphans += values

    def tidy(self) -> None:
        """onnx-ir's own pass for unused nodes would also strip BatchNormalization of its training mode."""
        while self._orphans:
            value = self._orphans.pop()
            node = None if value is None else value.producer()
            if node is None or node.graph is None:
                continue
            if not any(each.uses() or each.is_graph_output() for each in node.outputs):
                self.replace(node)
        self.model.graph.sort()
        for function in self.model.functions.values():
            function.sort()
