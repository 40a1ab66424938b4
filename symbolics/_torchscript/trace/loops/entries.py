"""The variables' tensors on their way into the rounds of a loop."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import torch

from onnxscript_ops._interface import Label, Progress

from ... import private_torch
from ...graph import loop_markers
from ...graph.loop_markers import Marker
from ..writes import keep_the_constant_behind
from .lessons import Lessons


class Entry(NamedTuple):
    """A tensor that stands for a marker for some rounds. What they write to it reaches nothing else in the graph."""

    tensor: torch.Tensor
    path: Hashable  # of a variable that holds it
    label: Label
    start: torch.Value  # what that variable has stood for after the first round
    marker: torch.Value
    open_axis: int | None  # whose size changes from round to round


class Entrance:
    """Marks the tensors of the variables that are known to change, each with a slot of its own."""

    def __init__(self, graph: torch.Graph, progress: Progress[torch.Value], lessons: Lessons, label: Label) -> None:
        self.tensors = progress.latest.tensors
        self._unmarked = self._values()
        self.overwritten = lessons.overwritten
        marked = lessons.changing - lessons.overwritten
        entries: dict[int, Entry] = {}
        for path, start in progress.at_first.nodes.items():
            tensor = self.tensors.get(path)
            if path not in marked or tensor is None or id(tensor) in entries:
                continue
            keep_the_constant_behind(tensor)
            own_label = label._replace(slot=len(entries))
            open_axis = lessons.growing.get(path)
            loop_markers.trace_as(graph, Marker(own_label, start, open_axis=open_axis), tensor)
            entries[id(tensor)] = Entry(tensor, path, own_label, start, private_torch.value_of(tensor), open_axis)
        self.entries = list(entries.values())
        self.values = self._values()
        with private_torch.not_tracing():
            self._aliases = {path: tensor.detach() for path, tensor in self.tensors.items()}

    def is_still(self, path: Hashable, tensor: torch.Tensor) -> bool:
        """Whether the variable has held this tensor already, with the memory that it has now."""
        if tensor is not self.tensors.get(path):
            return False
        if private_torch.value_of(tensor) is self.values[path]:
            return True
        with private_torch.not_tracing():
            return tensor.is_set_to(self._aliases[path])

    def _values(self) -> dict[Hashable, torch.Value]:
        return {path: private_torch.value_of(tensor) for path, tensor in self.tensors.items()}

    def undo(self) -> None:
        """For the other variables too: the tracer gives a tensor a new value when a call such as `to` returns it."""
        for path, value in self._unmarked.items():
            private_torch.set_traced_value(self.tensors[path], value)
