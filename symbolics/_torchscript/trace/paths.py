"""Tracing each path through a model, and saving the file in which they are joined."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import torch

from onnxscript_ops._interface import (
    Axis,
    Export,
    Groups,
    Host,
    PathFile,
    Paths,
    Run,
    Subject,
    checking_formulas,
    structure,
)

from .. import private_torch
from ..graph import facts
from ..graph.probe import Inputs
from . import tracing
from .fallbacks import Fallbacks
from .open_trace import OpenTrace

if TYPE_CHECKING:
    import onnx_ir as ir

_LARGEST_FILE = 2**31 - 2**26  # bytes of weights that one protobuf can hold, beside the graph


class Graph(NamedTuple):
    """What the exporter's own capture gives."""

    graph: torch.Graph
    weights: list[torch.Tensor]
    results: object
    module: None = None


@dataclass
class Trace:
    """The graph's first outputs are the conditions."""

    captured: Graph
    inputs: Inputs
    condition_numbers: Sequence[int]

    @functools.cached_property
    def form(self) -> Hashable:
        return _form(self.captured.results)

    @functools.cached_property
    def identity(self) -> Hashable:
        lineage = OpenTrace(self.captured.graph, self.inputs).lineage
        outputs = list(self.captured.graph.outputs())[len(self.condition_numbers) :]
        return tuple(map(lineage.identity, outputs))

    @property
    def size(self) -> int:
        return len(list(self.captured.graph.nodes()))

    def growing_alike(self, groups: Groups) -> Groups:
        """A trace has no formulas for its sizes, which could show that."""
        return set()

    def keeping(self, numbers: Collection[int]) -> Graph:
        """For the exporter, which takes the graph apart. These conditions come last, and the others are dropped."""
        graph = self.captured.graph
        conditions = self.condition_numbers
        if numbers:
            assert self.identity  # the last chance to compute it
        for number, raw in zip(conditions, list(graph.outputs())):
            if number in numbers:
                graph.registerOutput(raw)
            graph.eraseOutput(0)
        self.condition_numbers = [number for number in conditions if number in numbers]
        if conditions:
            private_torch.remove_dead_nodes(graph)
        results = _without_bare_lists(self.captured.results)
        if numbers:
            results = results, *(torch.tensor(True) for _ in numbers)
        return self.captured._replace(results=results)


def find_paths(
    capture: Callable[[Sequence[object]], Graph],
    model: torch.nn.Module,
    args: Sequence[object],
    inputs: Inputs,
    fallbacks: Fallbacks,
    export: Export,
    host: Host,
) -> Paths[Trace]:
    """`capture` traces the model once."""

    def trace(run: Run) -> Trace:
        resized = structure.map_tensors(run.input_for, args)
        with tracing.watched(model, resized, inputs, run, options) as conditions:
            graph = Graph(*capture(resized))
        # With its history, a result would keep every activation of its path alive.
        if not run.is_example:
            graph = graph._replace(results=structure.map_tensors(torch.Tensor.detach, graph.results))
        return Trace(graph, inputs, list(conditions))

    def call_on(input_for: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[], object]:
        return functools.partial(model, *structure.map_tensors(input_for, args))

    leaves = facts.leaves(args)
    axes = [
        Axis(leaves[position], dim, name, leaves[position].size(dim))
        for position, names in inputs.fed.items()
        for dim, name in names.items()
    ]
    with checking_formulas(model, lambda: call_on(torch.clone)()) as used:
        options = tracing.Options(export, fallbacks, used)
        return host.explore(Subject(model, args, call_on, axes, runs_on_stand_ins=False), trace, export)


def _without_bare_lists(results: object) -> object:
    """The exporter looks for an output for each list, and fails on a last one without tensors, such as `[None]`."""
    leaves = [each.item for each in structure.leaves(results, is_leaf=_is_a_bare_list)]
    if any(map(_is_a_bare_list, leaves)):
        return tuple(each for each in leaves if isinstance(each, torch.Tensor))
    return results


def _is_a_bare_list(item: object) -> bool:
    return isinstance(item, list) and not structure.tensors_in(item)


def _form(results: object) -> Hashable:
    if isinstance(results, dict):
        return tuple((key, _form(each)) for key, each in results.items())
    if isinstance(results, (list, tuple)):
        return tuple(map(_form, results))
    if isinstance(results, torch.Tensor):
        return results.dtype
    return type(results).__name__


def path_file(
    trace: Trace, file: bytes, weights: Mapping[str, torch.Tensor], places: Mapping[str, int], stored: set[str]
) -> PathFile:
    """`file` has each of the weights as an input, which spares copying them."""
    import onnx
    import onnx_ir as ir

    model = ir.serde.deserialize_model(onnx.load_from_string(file))
    graph = model.graph
    for value in [each for each in graph.inputs if each.name in weights]:
        graph.inputs.remove(value)
        value.const_value = _stored(weights[value.name or ""])
        graph.register_initializer(value)
    conditions = {number: graph.outputs.pop() for number in reversed(trace.condition_numbers)}
    return PathFile(model, conditions, places, stored)


def _stored(weight: torch.Tensor) -> ir.Tensor:
    """onnx-ir's own adapter needs a newer torch than we do."""
    import onnx_ir as ir

    weight = weight.detach().cpu()
    if weight.dtype == torch.bfloat16:  # which numpy lacks
        return ir.Tensor(weight.view(torch.int16).numpy().view("uint16"), ir.DataType.BFLOAT16)
    return ir.Tensor(weight.numpy())


def save(model: ir.Model, destination: str | os.PathLike | BinaryIO, has_weights: bool, lists_weights: bool) -> None:
    """The flags are the exporter's `export_params` and `keep_initializers_as_inputs`."""
    import onnx_ir as ir

    weights = list(model.graph.initializers.values())
    if lists_weights or not has_weights:
        model.graph.inputs.extend(weights)
    if not has_weights:
        model.graph.initializers.clear()
    size = sum(each.const_value.nbytes for each in model.graph.initializers.values() if each.const_value)
    if not isinstance(destination, (str, os.PathLike)):
        destination.write(ir.serde.serialize_model(model).SerializeToString())
    elif size > _LARGEST_FILE:
        ir.save(model, destination, format="protobuf", external_data=f"{os.path.basename(destination)}.data")
    else:
        ir.save(model, destination, format="protobuf")
