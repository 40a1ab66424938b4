"""The file that the passes work on, and its draws."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir
import torch

from onnxscript_ops._interface import (
    NORMAL,
    TORCH_TYPES,
    UNIFORM,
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

_KINDS = {"RandomNormal": NORMAL, "RandomNormalLike": NORMAL, "RandomUniform": UNIFORM, "RandomUniformLike": UNIFORM}
# The attributes that move and stretch a draw, with their defaults.
_PARAMETERS = {NORMAL: {"mean": 0.0, "scale": 1.0}, UNIFORM: {"low": 0.0, "high": 1.0}}


def outline_of(model: ir.Model) -> onnx.ModelProto:
    """A proto for ONNX's own tools, made without reading the weights."""
    with contextlib.ExitStack() as undo:
        for value in model.graph.initializers.values():
            tensor: Any = value.const_value
            has_no_data = getattr(getattr(tensor, "raw", None), "is_meta", False)
            if tensor is not None and (tensor.size > protos.LARGEST_KEPT or has_no_data):
                undo.callback(setattr, value, "const_value", tensor)
                value.const_value = ir.ExternalTensor(
                    "", None, None, tensor.dtype, shape=tensor.shape, name=value.name or ""
                )
        return protos.without_weights(ir.serde.serialize_model(model))


def bodies(node: ir.Node) -> list[ir.Graph]:
    return [each.as_graph() for each in node.attributes.values() if each.type == ir.AttributeType.GRAPH]


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    return node.attributes[name].value if name in node.attributes else default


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
        site = self.site
        return f"{site.operator}{site.where and f' in {site.where}'}" if site else f"node {self.node.name}"


class File:
    def __init__(self, model: ir.Model, export: Export, survey: protos.Survey | None = None) -> None:
        self.survey = survey or protos.Survey(onnx.ModelProto())  # of the file as the exporter made it
        self.has_changed = False
        self.model, self.export, self.opset = model, export, model.opset_imports[""]
        self.draws: list[Draw] = []  # in program order
        self.streams = streams.Streams(export.settings.seed)
        self._orphans: list[ir.Value | None] = []
        self._numbers = itertools.count()
        names = [*(node.name or "" for node, _ in self.nodes()), *model.graph.initializers]
        self._prefixes = {name.partition("/")[0] for name in names}

    def function_of(self, node: ir.Node) -> ir.Function | None:
        return self.model.functions.get(node.op_identifier())

    def nodes(self, graph: Any = None, scope: Scope | None = None) -> Iterator[tuple[ir.Node, Scope]]:
        """Each node, as often as a call or body leads to it."""
        scope = scope or Scope()
        for node in self.model.graph if graph is None else graph:
            yield node, scope
            if (function := self.function_of(node)) is not None:
                yield from self.nodes(function, Scope((*scope.calls, node), scope.in_body))
            for body in bodies(node):
                yield from self.nodes(body, Scope(scope.calls, in_body=True))

    def builder(self, place: ir.Node | ir.Graph) -> FileBuilder:
        """For new nodes before a node, or at the end of a graph."""
        graph, before = (place.graph, place) if isinstance(place, ir.Node) else (place, None)
        assert graph is not None
        return FileBuilder(graph, before, self.opset, self.export, self.new_name)

    def new_name(self, stem: str) -> str:
        return next(name for number in self._numbers if (name := f"{stem}_{number}") not in self._prefixes)

    def described(self, place: ir.Node, value: ir.Value) -> Value:
        """One of the exporter's values, with what ONNX can infer about it."""
        return Value(self.builder(place), value, self.survey.facts(value.name))

    def constant(self, value: ir.Value | None) -> list[Any] | None:
        tensor = None if value is None or value.is_graph_input() else ir.convenience.get_const_tensor(value)
        return None if tensor is None else tensor.numpy().ravel().tolist()

    def template(self, b: FileBuilder, draw: Draw) -> Value:
        source = draw.node.inputs[0]
        return Value(b, source, Facts(b.wrap(source).dtype, draw.shape))

    def sizes(self, b: FileBuilder, draw: Draw) -> Ints:
        """A draw's shape, read from where its template got it if that is at hand."""
        template = self.template(b, draw)
        maker = template.raw.producer()
        if not template.is_static and maker is not None and maker.op_type == "ConstantOfShape":
            return b.wrap(maker.inputs[0])
        return b.shape(template)

    @functools.cached_property
    def values_by_name(self) -> dict[str | None, ir.Value]:
        made = (each for node, _ in self.nodes() for each in node.outputs)
        return {each.name: each for each in (*self.model.graph.initializers.values(), *made)}

    def find_draws(self) -> None:
        """Those with a seed of the user's own are left alone, unless the file is to have no random node."""
        for node, scope in list(self.nodes()):
            if node.domain != "" or node.op_type not in _KINDS:
                continue
            mark = self.export.marks.get(attribute(node, "seed"))
            if mark is None and "seed" in node.attributes and self.export.settings.noise == "runtime":
                continue
            node.attributes.pop("seed", None)
            number = self._take_number(node)
            self.draws.append(self._standardized(node, scope, *((mark.site, mark.shape) if mark else (None, None))))
            self.draws[-1].number = number
        self.draws.sort(key=lambda draw: draw.site.order if draw.site else math.inf)

    def _take_number(self, node: ir.Node) -> int | ir.Value | None:
        """See `attach_numbers`."""
        if len(node.inputs) < 2:
            return None
        number = node.inputs[1]
        node.resize_inputs(1)
        if (known := self.constant(number)) is None:
            return number
        self.release(number)
        return int(known[0])

    def _standardized(self, node: ir.Node, scope: Scope, site: Site | None, shape: Shape | None) -> Draw:
        b, kind = self.builder(node), _KINDS[node.op_type]
        if not node.inputs:
            shape = tuple(attribute(node, "shape"))
        template = b.wrap(node.inputs[0]) if node.inputs else b.full(list(attribute(node, "shape")), 0, torch.bool)
        own = template.dtype if node.inputs else None
        dtype = TORCH_TYPES.get(attribute(node, "dtype")) or own or b.wrap(node.outputs[0]).dtype or torch.float32
        first, second = (attribute(node, name, default) for name, default in _PARAMETERS[kind].items())
        if not node.inputs or (first, second) != (0, 1):
            standard = b.draw(kind, template, dtype)
            self.replace(node, standard * (second if kind == NORMAL else second - first) + first)
            node = standard.raw.producer()
        elif not (node.name or "").endswith("Like"):  # which is how tract tells it from RandomNormal
            node.name = f"{self.new_name('symbolics')}/{node.op_type}"
        return Draw(node, kind, dtype, template.shape if shape is None else shape, scope, site)

    def replace(self, node: ir.Node, *values: Value | ir.Value) -> None:
        """New values take over the uses and the names of a node's outputs."""
        graph = node.graph
        assert graph is not None
        self.has_changed = True
        for old, each in zip(node.outputs, values):
            new = each.raw if isinstance(each, Value) else each
            if new.producer() is not None:
                new.name, new.type, new.shape = old.name, old.type, old.shape
            for user, position in tuple(old.uses()):
                user.replace_input_with(position, new)
            for position in [at for at, output in enumerate(graph.outputs) if output is old]:
                graph.outputs[position] = new
        self.release(*node.inputs)
        graph.remove(node, safe=True)

    def release(self, *values: ir.Value | None) -> None:
        """These may have lost their last use."""
        self._orphans += values

    def tidy(self) -> None:
        """onnx-ir's own pass for unused nodes would also strip BatchNormalization of its training mode."""
        while self._orphans:
            value = self._orphans.pop()
            node = value and value.producer()
            if (
                node
                and node.graph is not None
                and not any(each.uses() or each.is_graph_output() for each in node.outputs)
            ):
                self.replace(node)
        self.model.graph.sort()
        for function in self.model.functions.values():
            function.sort()
