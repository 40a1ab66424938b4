"""The rounds of one traced loop, and the markers that are put between them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from types import FrameType
from typing import Protocol

import torch

from onnxscript_ops._interface import (
    CannotRoll,
    GrowingList,
    GrowingNumbers,
    Label,
    Pieces,
    Place,
    Progress,
    RandomState,
    labels,
    obstacles,
)

from ... import private_torch
from ...graph import facts, loop_markers
from ...graph.loop_markers import Marker
from ...graph.shape_run import Step
from ..numbers import Number, Tracer
from ..open_trace import OpenTrace
from .body import Body
from .entries import Entrance, Entry
from .lessons import Lessons
from .pieces import TracedPieces


class Watched(Protocol):
    trace: OpenTrace

    @property
    def numbers(self) -> Tracer: ...

    def unwatched(self) -> AbstractContextManager[object]: ...

    @property
    def is_tracing(self) -> bool: ...


class Loop:
    """Made when the first round has ended. `frame` is that of the `for` statement."""

    def __init__(
        self, number: int, count: Number, frame: FrameType, watched: Watched, lessons: Lessons, where: str
    ) -> None:
        self.number = number
        self.where = where
        self.fillers: list[torch.Tensor] = []
        self.pieces: Sequence[Pieces] = []
        self.lists_of_numbers: Sequence[GrowingNumbers] = []
        self.is_in_a_spare_round = False
        self.steps: Sequence[Step] = []  # of all its later rounds
        self.results: dict[torch.Value, torch.Value] = {}  # the marker for each value of the body that outlives it
        self.listed: list[torch.Value] = []  # what the first round and the body have added to lists
        self._count = int(count.plain)
        self._count_value = private_torch.value_of(count.tensor)
        self._watched = watched
        self._trace = watched.trace
        self._lessons = lessons
        self._progress = Progress(frame, torch.Tensor, private_torch.traced_value, where)
        self._first_step = len(self._trace.probe.steps)
        self._slots = 0  # that are in use
        self._last_marker = self._count_value
        self._pieces_of_the_body: list[torch.Value] = []  # one for each list that grows

    def later_rounds(self, is_a_trial: bool) -> Iterator[Number]:
        place = 1
        if is_a_trial:
            yield from self._spare_rounds([place])
            with self._watched.unwatched():
                self._fill_the_lists()
            place = max(1, min(2, self._count - 1))

        with self._watched.unwatched():
            first_step = len(self._trace.probe.steps)
            entrance = self._enter(labels.ENTER)
            random_state = RandomState()
        index = self.index(labels.INDEX, place)
        yield index
        with self._watched.unwatched():
            if random_state.has_moved():
                raise CannotRoll(self.where, obstacles.DRAWS)
            body = self._ended_body(first_step, entrance)
            written = self._close(body, private_torch.value_of(index.tensor))

        yield from self._spare_rounds(range(place + 1, self._count))
        with self._watched.unwatched():
            self.steps = self._trace.steps_since(self._first_step)
            self._hand_on(body, written)
        self.lists_of_numbers = self._progress.lists_of_numbers
        del self._progress

    def index(self, role: str, place: int) -> Number:
        with self._watched.unwatched():
            with private_torch.not_tracing():
                tensor = torch.tensor(place, device="cpu")
            loop_markers.trace_as(self._trace.graph, Marker(Label(role, self.number), self._count_value), tensor)
        return Number(place, tensor, self._watched.numbers)

    def joined(self, join: Callable[[Place, int, int], torch.Tensor], place: Place, dim: int) -> torch.Tensor:
        self._slots += 1
        return join(place, dim, self._slots)

    # Spare rounds

    def _spare_rounds(self, places: Sequence[int]) -> Iterator[Number]:
        if not places:
            return
        with self._watched.unwatched():
            entrance = self._enter(labels.SPARE)
        self.is_in_a_spare_round = True
        for place in places:
            yield self.index(labels.SPARE_INDEX, place)
        self.is_in_a_spare_round = False
        with self._watched.unwatched():
            self._progress.note_lists(len(places))
            self._progress.note_variables()
            entrance.undo()

    def _fill_the_lists(self) -> None:
        for each in self._progress.lists:
            with private_torch.not_tracing():
                filler = each.first.detach()
            marker = Marker(Label(labels.SPARE, self.number), private_torch.value_of(each.first))
            self.fillers.append(loop_markers.trace_as(self._trace.graph, marker, filler))
            each.fill(filler)

    # The body

    def _enter(self, role: str) -> Entrance:
        return Entrance(self._trace.graph, self._progress, self._lessons, Label(role, self.number))

    def _ended_body(self, first_step: int, entrance: Entrance) -> Body:
        self._progress.note_lists()
        self._progress.note_variables()
        steps = self._trace.steps_since(first_step)
        if any(step.draws for step in steps):
            raise CannotRoll(self.where, obstacles.DRAWS)
        for step in steps:
            if step.kind in facts.CHANGES_SHAPE:
                raise CannotRoll(self.where, f"it changes a tensor in place by {step.kind}")
        body = Body(self._trace, steps, self._progress, entrance, self.where)
        overwritten = body.overwritten_variables()
        self._lessons.learn(body.changed_variables(), body.growing_variables(), overwritten, self.where)
        return body

    def _close(self, body: Body, index: torch.Value) -> list[tuple[Entry, torch.Value]]:
        """Mark what leaves the body. Returns the entries that it has written to, with their markers."""
        carried = body.carried()
        self._slots = len(body.entrance.entries)
        last = index  # each marker hangs on the one before, so that a result keeps them all in the graph
        for entry, successor in carried:
            marker = Marker(entry.label._replace(role=labels.LEAVE), successor, after=last)
            last = loop_markers.insert(self._trace.graph, marker, entry.tensor)
        self._last_marker = last

        def result_for(tensor: torch.Tensor) -> torch.Value:
            marker = Marker(Label(labels.LEAVE, self.number), private_torch.value_of(tensor), after=last)
            return loop_markers.insert(self._trace.graph, marker, tensor)

        newest = [each.later[-1] for each in self._progress.lists]
        self._pieces_of_the_body = list(map(private_torch.value_of, newest))
        if any(map(body.is_written, self._pieces_of_the_body)):
            raise CannotRoll(self.where, obstacles.SHARED_MEMORY)
        for tensor in (*body.assigned_tensors(), *newest):
            value = private_torch.value_of(tensor)
            if value in body.made and value not in self.results and not body.is_written(value):
                self.results[value] = result_for(tensor)
        written = [(entry, result_for(entry.tensor)) for entry, _ in carried if body.is_written(entry.marker)]
        body.entrance.undo()
        return written

    # After the last round

    def _hand_on(self, body: Body, written: Sequence[tuple[Entry, torch.Value]]) -> None:
        """Have the tensors that Python now holds stand for the Loop's results."""
        lists = self._progress.lists
        self.pieces = [self._pieces_of(*each) for each in zip(lists, self._pieces_of_the_body)]
        held = [(tensor, body.after.get(path)) for path, tensor in self._progress.latest.tensors.items()]
        held += [(each.later[-1], value) for each, value in zip(lists, self._pieces_of_the_body)]
        sources: dict[int, torch.Value | None] = {}
        for tensor, value in held:
            if sources.setdefault(id(tensor), value) is not value:
                raise CannotRoll(self.where, obstacles.UNEVEN_ROUNDS)
            if value in self.results:
                private_torch.set_traced_value(tensor, self.results[value])
        for entry, result in written:  # the body has worked on a copy
            with private_torch.not_tracing():
                contents = entry.tensor.detach().clone()
            private_torch.set_traced_value(contents, result)
            entry.tensor.copy_(contents)

    def _pieces_of(self, grown: GrowingList, of_the_body: torch.Value) -> Pieces:
        first = private_torch.value_of(grown.first)
        self.listed += [first, of_the_body]
        # A trial has fillers too, and may have run one round more than the model would.
        rounds = (grown.first, *grown.later[1 - max(self._count, 2) :])
        with private_torch.not_tracing():
            real = [each.detach() for each in rounds]  # whose use by us is not taken for the model's
        ends = first, of_the_body, self._count_value, self._last_marker
        return TracedPieces(grown.pieces, real, self._trace, self.number, *ends)
