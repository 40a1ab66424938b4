"""Telling which sides of a file's If nodes the inputs have taken."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx_ir as ir
import torch

from onnxscript_ops._interface import Export, Settings

from .._capture.writing import BRANCH_IN
from .._finish.file import File
from .file import FileFailure, OnnxFile
from .runtime import OnnxRuntime

_MOST_NAMED = 5
_SIDES = {"then_branch": "true", "else_branch": "false"}


def note_on_sides(file: OnnxFile, model: ir.Model, feeds: Sequence[Mapping[str, object]], runtime: OnnxRuntime) -> str:
    """`model` is an editable copy of the file, which takes the `feeds`. An If inside a loop is not looked at."""
    tracker = _Tracker(File(model, Export(Settings())))
    trail = tracker.trail_through(model.graph, own_number=None)
    if not tracker.sides:
        return ""
    model.graph.outputs.append(trail)
    try:
        run = runtime.open(file, model)
    except FileFailure:
        return ""
    taken: set[int] = set()
    for feed in feeds:
        try:
            taken.update(run(feed)[-1].tolist())
        except FileFailure:
            continue  # which has been reported

    tried: dict[str, set[str]] = {}
    for number, (place, side) in enumerate(tracker.sides):
        sides = tried.setdefault(place, set())
        if number in taken:
            sides.add(side)
    places = sorted(tried, key=lambda place: len(tried[place]) == len(_SIDES))
    parts = [f"{_describe(tried[place])} of the If {place}" for place in places[:_MOST_NAMED]]
    rest = places[_MOST_NAMED:]
    if rest:
        whole = sum(len(tried[place]) == len(_SIDES) for place in rest)
        parts.append(f"both sides of {whole} of the other {len(rest)}")
    return f"The inputs tried {'; '.join(parts)}."


def _describe(sides: set[str]) -> str:
    if len(sides) == 1:
        return f"only the {next(iter(sides))} side"
    return "both sides" if sides else "neither side"


class _Tracker:
    def __init__(self, file: File) -> None:
        self._file = file
        self.sides: list[tuple[str, str]] = []  # where each If is, and "true" or "false"

    def trail_through(self, graph: ir.Graph, own_number: int | None) -> ir.Value:
        """A new value in the graph, with the numbers of the sides that a run has entered."""
        trails = [self._trail_of(node) for node in graph if node.op_type == "If" and not node.domain]
        b = self._file.builder(graph)
        numbers = [] if own_number is None else [own_number]
        own = b.const(numbers, torch.int64)
        trail = b.concat([own, *map(b.wrap, trails)], 0).raw
        trail.type = ir.TensorType(ir.DataType.INT64)
        trail.shape = ir.Shape([None])
        return trail

    def _trail_of(self, node: ir.Node) -> ir.Value:
        """Give an If one more output, which lists the sides taken in it."""
        line = (node.doc_string or "").partition(BRANCH_IN)[2]
        place = f"in {line}" if line else repr(node.name)
        for attribute, side in _SIDES.items():
            self.sides.append((place, side))
            body = node.attributes[attribute].as_graph()
            body.outputs.append(self.trail_through(body, len(self.sides) - 1))
        node.resize_outputs(len(node.outputs) + 1)
        node.outputs[-1].name = self._file.new_name("symbolics_trail")
        return node.outputs[-1]
