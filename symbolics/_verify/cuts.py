"""Copies of a file that are cut at its recorded draws: one that takes their noise, and one that only makes it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir
import torch

from onnxscript_ops._interface import RANDOM_NODES, Export, Facts, Int, Settings, Value

from .._finish.file import File, survey_of
from .._finish.numbering import number_draws
from .._finish.protos import is_random
from .._finish.record import Entry
from .._finish.recorded import Misfit, RecordedDraws

# All the noise of a run, flattened; and for each kind and draw, where its part begins and ends.
_POOL, _BOUNDS = "symbolics_pool", "symbolics_bounds"


def taking_noise(model: ir.Model, entries: Sequence[Entry]) -> tuple[ir.Model, bool]:
    """A copy in which the k-th draw reads its part of `noise_feed`, and whether the draws follow a branch."""
    file = File(model, Export(Settings()))
    values = RecordedDraws(file, entries).values
    type_codes = survey_of(model).type_codes
    is_joined = any(entry.number is not None for entry in entries)
    in_bodies = is_joined or any(value.graph is not model.graph for value in values.values())
    numbers = number_draws(file, entries, values)
    pool = ir.val(_POOL, ir.DataType.DOUBLE, [None])
    bounds = ir.val(_BOUNDS, ir.DataType.INT64, [None, None, 2])
    model.graph.inputs.extend([pool, bounds])
    for entry in entries:
        if entry.value is None:
            continue
        old = values[entry.value]
        number = numbers[entry.value]
        assert isinstance(old.graph, ir.Graph)
        if not type_codes.get(old.name or ""):
            raise Misfit("the type of a value that it lists is not known")
        b = file.builder(old.graph)
        place: Int = number if isinstance(number, int) else Value(b, number, Facts(torch.int64, ()))
        span = b.gather(b.gather(b.wrap(bounds), list(RANDOM_NODES).index(entry.kind or "")), place)
        flat = b.op("Slice", b.wrap(pool), b.slice(span, 0, 0, 1), b.slice(span, 0, 1, 2))
        shape = b.op("Shape", b.wrap(old))
        new = b.op("Cast", b.reshape_exactly(flat, shape), to=type_codes[old.name or ""]).raw
        new.type = old.type
        new.shape = old.shape
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        shape.raw.producer().replace_input_with(0, old)  # the one use that stays
    model.graph.sort()
    return model, in_bodies


def noise_feed(draws: Sequence[tuple[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """A draw of another kind or size than the file's gets nothing, and the run fails."""
    bounds = np.zeros((len(RANDOM_NODES), len(draws), 2), np.int64)
    start = 0
    for number, (kind, values) in enumerate(draws):
        bounds[list(RANDOM_NODES).index(kind), number] = start, start + values.size
        start += values.size
    pool = np.concatenate([np.zeros(0), *(values.reshape(-1) for _, values in draws)])
    return {_POOL: pool, _BOUNDS: bounds}


class DrawsAlone:
    """The part of a file that makes its draws, which runs fast. All the draws must be in the main graph."""

    def __init__(self, model: ir.Model, entries: Sequence[Entry]) -> None:
        recorded = RecordedDraws(File(model, Export(Settings())), entries)
        self._model = model
        self._values = list(recorded.values.values())
        makers = {node for value in self._values for node in recorded.makers_of(value)}
        self._nodes = [node for node in model.graph if node in makers]
        self._edges: list[tuple[ir.Node, int, ir.Value]] = []  # by which that part reads the rest of the file
        for node in self._nodes:
            for position, value in enumerate(node.inputs):
                # A random node reads only the shape of its input, so that is taken as given even if it is noisy.
                if value is not None and (is_random(node) or value not in recorded.noisy):
                    self._edges.append((node, position, value))
        self._given = list(dict.fromkeys(value for _, _, value in self._edges))

    def preparation(self) -> ir.Model:
        """The file, with what that part reads as its outputs."""
        graph = self._model.graph
        graph.outputs.clear()
        for number, value in enumerate(self._given):
            copy = ir.node("Identity", [value], outputs=[ir.Value(name=f"symbolics_given_{number}")])
            graph.append(copy)
            graph.outputs.append(copy.outputs[0])
        return self._model

    def part(self, given: Sequence[torch.Tensor]) -> tuple[ir.Model, Mapping[str, torch.Tensor]]:
        """That part and its feed, from the outputs of `preparation`."""
        feed = {f"given_{number}": tensor for number, tensor in enumerate(given)}
        inputs = [
            ir.val(name, ir.DataType.from_numpy(each.numpy().dtype), list(each.shape)) for name, each in feed.items()
        ]
        stand_ins = dict(zip(self._given, inputs))
        for node, position, value in self._edges:
            node.replace_input_with(position, stand_ins[value])
        self._model.graph.remove(self._nodes)
        graph = ir.Graph(inputs, self._values, nodes=self._nodes, opset_imports=self._model.opset_imports, name="draws")
        return ir.Model(graph, ir_version=self._model.ir_version), feed
