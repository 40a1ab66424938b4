"""Copies of a file that are cut at its recorded draws: one that takes their noise, and one that only makes it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.passes.common import InlinePass

from onnxscript_ops._interface import RANDOM_NODES, Export, Facts, Settings, Value

from .._finish.file import File
from .._finish.numbering import number_draws
from .._finish.protos import is_random
from .._finish.record import Entry

_POOL, _BOUNDS, _RECORDED = "symbolics_pool", "symbolics_bounds", "symbolics.draw"
_NOT_ELEMENTS = ("Shape", "Size")


class Misfit(Exception):
    """The record does not describe this file, or this model."""


def _located(model: ir.Model, entries: Sequence[Entry]) -> tuple[File, dict[str, ir.Value]]:
    """The file with its functions inlined, and each recorded value by its name."""
    names = [each.value for each in entries if each.value]
    if len(set(names)) < len(names) or any(each.value and each.kind not in RANDOM_NODES for each in entries):
        raise Misfit("it is malformed")
    file, wanted = File(model, Export(Settings())), set(names)
    for node, _ in file.nodes():
        if node.outputs and node.outputs[0].name in wanted:
            node.metadata_props[_RECORDED] = node.outputs[0].name
    if model.functions:
        InlinePass()(model)
    marked = [node for node, _ in file.nodes() if _RECORDED in node.metadata_props]
    values = {node.metadata_props[_RECORDED]: node.outputs[0] for node in marked}
    if len(marked) != len(names) or len(values) != len(names):
        raise Misfit("the file no longer has one value for each draw that it lists")
    return file, values


def _noisy(file: File, recorded: set[ir.Value]) -> set[ir.Value | None]:
    """The values on the way from random nodes to the recorded ones."""
    noisy: set[ir.Value | None] = set()
    for node, _ in file.nodes():
        if is_random(node) or (
            node.op_type not in _NOT_ELEMENTS and any(x in noisy and x not in recorded for x in node.inputs)
        ):
            noisy.update(node.outputs)
    return noisy


def taking_noise(model: ir.Model, entries: Sequence[Entry]) -> tuple[ir.Model, bool]:
    """A copy in which the k-th draw reads its part of `noise_feed`, and whether the draws follow a branch."""
    file, values = _located(model, entries)
    noisy, graph = _noisy(file, set(values.values())), model.graph
    if not noisy.issuperset(values.values()):
        raise Misfit("a value that it lists does not come from a random node")
    named_numbers = {each.number for each in entries if isinstance(each.number, str)}
    if not named_numbers.issubset(file.values_by_name):
        raise Misfit("the file no longer has the value that numbers a draw")
    is_joined = any(each.number is not None for each in entries)
    in_bodies = is_joined or any(value.graph is not graph for value in values.values())
    numbers = number_draws(file, entries, values)
    pool, bounds = ir.val(_POOL, ir.DataType.DOUBLE, [None]), ir.val(_BOUNDS, ir.DataType.INT64, [None, None, 2])
    graph.inputs.extend([pool, bounds])
    for entry in (each for each in entries if each.value):
        old, number = values[entry.value or ""], numbers[entry.value or ""]
        owner: Any = old.graph
        b, uses = file.builder(owner), tuple(old.uses())
        place = number if isinstance(number, int) else Value(b, number, Facts(torch.int64, ()))
        span = b.gather(b.gather(b.wrap(bounds), list(RANDOM_NODES).index(entry.kind or "")), place)
        flat = b.op("Slice", b.wrap(pool), b.slice(span, 0, 0, 1), b.slice(span, 0, 1, 2))
        dtype = _dtype_of(old)
        new = b.op("Cast", b.reshape_exactly(flat, b.op("Shape", b.wrap(old))), to=int(dtype)).raw
        new.type, new.shape = old.type, old.shape
        for user, position in uses:
            user.replace_input_with(position, new)
        for position in [at for at, output in enumerate(owner.outputs) if output is old]:
            owner.outputs[position] = new
    graph.sort()
    return model, in_bodies


def _dtype_of(value: Any) -> int:
    """That of the value, or else of the cast, random node or template that it comes from."""
    while value.dtype is None:
        if (node := value.producer()) is None:
            raise Misfit("the type of a value that it lists is not known")
        for name in {"to", "dtype", "value"}.intersection(node.attributes):
            given = node.attributes[name].value
            return int(given.dtype if name == "value" else given)
        value = node.inputs[node.op_type == "Where"]
    return int(value.dtype)


def noise_feed(draws: Sequence[tuple[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """A draw of another kind or size than the file's gets nothing, and the run fails."""
    ends = np.cumsum([0, *(each.size for _, each in draws)])
    spans = [
        [(ends[k], ends[k + 1] if own == kind else ends[k]) for k, (own, _) in enumerate(draws)]
        for kind in RANDOM_NODES
    ]
    pool = np.concatenate([np.zeros(0), *(each.reshape(-1) for _, each in draws)])
    return {_POOL: pool, _BOUNDS: np.array(spans, np.int64).reshape(len(RANDOM_NODES), -1, 2)}


class DrawsAlone:
    """The part of a file that makes its draws, which runs fast. All the draws must be in the main graph."""

    def __init__(self, model: ir.Model, entries: Sequence[Entry]) -> None:
        self._model, (file, values) = model, _located(model, entries)
        self._values = [values[each.value] for each in entries if each.value]
        noisy, pending, nodes = _noisy(file, set(self._values)), list(self._values), set[Any]()
        while pending:
            node: Any = pending.pop().producer()
            if node not in nodes:
                nodes.add(node)
                pending += [] if is_random(node) else [each for each in node.inputs if each in noisy]
        self._nodes = [node for node in model.graph if node in nodes]
        # A random node reads only the shape of its input, so that is taken as given even if it is noisy.
        self._edges = [
            (node, position, each)
            for node in self._nodes
            for position, each in enumerate(node.inputs)
            if each is not None and (is_random(node) or each not in noisy)
        ]
        self._given = list(dict.fromkeys(each for _, _, each in self._edges))

    def preparation(self) -> ir.Model:
        """The file, with what that part reads as its outputs."""
        graph = self._model.graph
        graph.outputs.clear()
        for number, each in enumerate(self._given):
            graph.append(node := ir.node("Identity", [each], outputs=[ir.Value(name=f"symbolics_given_{number}")]))
            graph.outputs.append(node.outputs[0])
        return self._model

    def part(self, given: Sequence[torch.Tensor]) -> tuple[ir.Model, Mapping[str, torch.Tensor]]:
        """That part and its feed, from the outputs of `preparation`."""
        feed = {f"given_{number}": each for number, each in enumerate(given)}
        inputs = [
            ir.val(name, ir.DataType.from_numpy(each.numpy().dtype), list(each.shape)) for name, each in feed.items()
        ]
        stand_ins = dict(zip(self._given, inputs))
        for node, position, each in self._edges:
            node.replace_input_with(position, stand_ins[each])
        self._model.graph.remove(self._nodes)
        graph = ir.Graph(inputs, self._values, nodes=self._nodes, opset_imports=self._model.opset_imports, name="draws")
        return ir.Model(graph, ir_version=self._model.ir_version), feed
