"""Joining the pieces that a traced loop has added to a list."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from onnxscript_ops._interface import Change, Label, Pieces, Place, labels

from ... import private_torch
from ...graph import loop_markers
from ...graph.loop_markers import Marker
from ..open_trace import OpenTrace


@dataclass(frozen=True, eq=False)
class TracedPieces(Pieces):
    real: Sequence[torch.Tensor]  # one for each round
    trace: OpenTrace
    loop: int
    first: torch.Value
    each_later: torch.Value  # a value of the body
    count: torch.Value
    last_marker: torch.Value

    @property
    def are_alike(self) -> bool:
        return self._have_one_dtype and self.trace.probe.have_one_shape(self.first, self.each_later)

    @property
    def can_be_stacked(self) -> bool:
        return self._have_one_dtype

    @property
    def _have_one_dtype(self) -> bool:
        return self.real[0].dtype == self.real[-1].dtype

    @property
    def rank(self) -> int:
        return self.real[0].dim()

    def changed(self, change: Change) -> Pieces:
        with private_torch.not_tracing():
            real = [change(each) for each in self.real]
        first = change(_standing_for(self.first, self.real[0]))
        each_later = change(_standing_for(self.each_later, self.real[-1]))
        return replace(
            self, real=real, first=private_torch.value_of(first), each_later=private_torch.value_of(each_later)
        )

    def _stack(self, slot: int) -> torch.Tensor:
        with private_torch.not_tracing():
            stacked = torch.stack(list(self.real))
        first = Marker(Label(labels.FIRST, self.loop, slot), self.first, after=self.last_marker)
        after = loop_markers.insert(self.trace.graph, first, self.real[0])
        stack = Marker(Label(labels.STACK, self.loop, slot), self.each_later, self.count, after)
        return loop_markers.trace_as(self.trace.graph, stack, stacked)

    def _carried_along(self, place: Place, dim: int, slot: int) -> torch.Tensor:
        with private_torch.not_tracing():
            so_far = torch.cat(place.in_its_order(self.real[:-1]), dim)
        enter = Marker(Label(labels.ENTER, self.loop, slot), self.first, open_axis=dim)
        loop_markers.trace_as(self.trace.graph, enter, so_far)
        last_piece = _standing_for(self.each_later, self.real[-1])
        whole = torch.cat(place.in_its_order([so_far, last_piece]), dim)
        label = Label(labels.LEAVE, self.loop, slot)
        leave = Marker(label, private_torch.value_of(whole), after=self.last_marker, open_axis=dim)
        return loop_markers.trace_as(self.trace.graph, leave, whole)


def _standing_for(value: torch.Value, example: torch.Tensor) -> torch.Tensor:
    with private_torch.not_tracing():
        tensor = example.detach()
    private_torch.set_traced_value(tensor, value)
    return tensor
