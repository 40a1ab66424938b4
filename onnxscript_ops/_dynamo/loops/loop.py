"""The rounds of one loop that Python runs, and what is done between them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import FrameType
from typing import cast

import torch
from torch.fx import Node

from ..._core.rolling import CannotRoll
from ..._loops import labels, obstacles
from ..._loops.labels import Label
from ..._loops.lists import Change, Pieces, Place
from ..._loops.number_lists import GrowingNumbers
from ..._loops.progress import Progress
from .. import private_torch, programs
from . import markers
from .body import Body, Carried, Round, Start, nodes_after
from .growth import GrowingTensor, changed_axis
from .lessons import LearnsOfALoop, Lessons
from .numbers import RunningNumber, is_running


class Loop:
    """Made when the first round has ended. `frame` is that of the `for` statement."""

    body: Body
    _start: Start  # of the newest round
    _index: torch.SymInt  # likewise

    def __init__(
        self,
        number: int,
        count: torch.SymInt,
        frame: FrameType,
        tracer: torch.fx.Tracer,
        lessons: Lessons,
        where: str,
    ) -> None:
        self.number = number
        self.where = where
        self.fillers: list[torch.Tensor] = []
        self.pieces: Sequence[Pieces] = []
        self.lists_of_numbers: Sequence[GrowingNumbers] = []
        self._count = count
        self._lessons = lessons
        self._growing: dict[Hashable, GrowingTensor] = {}  # by the paths of their variables
        self._running: dict[Hashable, RunningNumber] = {}  # likewise
        self._tracer = tracer
        self._rounds = torch.scalar_tensor(count, dtype=torch.int64)  # type: ignore[arg-type]
        node_of = functools.partial(private_torch.node_of, tracer)
        self._progress = Progress[Node](frame, type(self._rounds), node_of, where)

    def begin_round(self, role: str) -> torch.SymInt:
        """Returns its index, of which torch.export knows only the range."""
        self._start = Start(programs.last_node(self._tracer.graph), private_torch.tracked_tensors(self._tracer))
        index = markers.mark(self._rounds, Label(role, self.number)).item()
        private_torch.assume(index >= 1)
        private_torch.assume(index < self._count)
        self._index = cast(torch.SymInt, index)
        return self._index

    def open_growing_tensors(self) -> None:
        """Just before the round that becomes the body."""
        at_first = self._progress.at_first.tensors
        latest = self._progress.latest.tensors
        for path, axis in self._lessons.open_axes.items():
            if path in at_first and path in latest:
                label = Label(labels.ENTER, self.number, slot=len(self._growing))
                self._growing[path] = GrowingTensor(self._tracer, latest[path], at_first[path], label, axis)

    def open_running_numbers(self) -> None:
        """After `open_growing_tensors`. Variables that hold one number are carried as one."""
        at_first = self._progress.at_first.symbols
        opened = set[int]()
        for path, number in self._progress.latest.symbols.items():
            if path in self._lessons.running_numbers and path in at_first and id(number) not in opened:
                opened.add(id(number))
                label = Label(labels.ENTER, self.number, slot=len(self._growing) + len(self._running))
                self._running[path] = RunningNumber(self._tracer, number, at_first[path], label)

    def end_spare_round(self) -> None:
        Round(self._tracer, self._start, self.where).undo_writes()
        self._progress.note_lists()
        self._progress.note_variables()
        for each in self._progress.lists:
            self.fillers.append(markers.mark(each.first, Label(labels.SPARE, self.number)))
            each.fill(self.fillers[-1])

    def end_body(self) -> None:
        """Put the markers around the round that has just ended, and have its tensors stand for the loop's results."""
        progress = self._progress
        before = progress.latest
        progress.note_lists()
        growing = progress.lists
        copies = [each.later[-1].clone() for each in growing]
        own = Round(self._tracer, self._start, self.where)
        progress.note_variables()

        variables = {
            path: Carried(progress.at_first.nodes.get(path), before.nodes.get(path), node)
            for path, node in progress.latest.nodes.items()
            if path not in self._growing
        }
        self._look_for_growth(own, variables)
        self._look_for_running_numbers(before.symbols)
        last_pieces = [Carried(*self._nodes(each.first, *each.pieces[-2:])) for each in growing]
        pieces = [node for each in growing for node in self._nodes(each.first, each.later[-1])]
        used_slots = len(self._growing) + len(self._running)
        self.body = own.make_body(self.number, [*variables.values(), *last_pieces], pieces, used_slots)
        self._hand_on_numbers()
        for path, each in self._growing.items():
            self._hand_on_grown(own, each, progress.latest.tensors.get(path))
        self.pieces = [
            _ExportedPieces(each.pieces, each.first.clone(), copy, self.number, self._count)
            for each, copy in zip(growing, copies)
        ]
        private_torch.redirect(self._tracer, self.body.results)
        self.lists_of_numbers = self._progress.lists_of_numbers
        del self._progress, self._start

    def _look_for_growth(self, own: Round, variables: Mapping[Hashable, Carried]) -> None:
        new = {}
        for path, each in variables.items():
            if not each.after_the_first_round or not each.before or each.before is each.after:
                continue
            axis = changed_axis(each.before.meta["val"], each.after.meta["val"])
            if axis is not None and own.leads_to(each.before, each.after):
                new[path] = axis
        if new:
            self._lessons.open_axes.update(new)
            raise LearnsOfALoop

    def _look_for_running_numbers(self, before: Mapping[Hashable, torch.SymInt]) -> None:
        after = self._progress.latest.symbols
        paths = self._progress.at_first.symbols.keys() & before.keys() & after.keys()
        found = {path for path in paths if is_running(before[path], after[path], self._index)}
        if not found <= self._lessons.running_numbers:
            self._lessons.running_numbers |= found
            raise LearnsOfALoop

    def _hand_on_numbers(self) -> None:
        for path, number in self._running.items():
            after = self._progress.latest.symbols.get(path)
            if after is None:
                raise CannotRoll(self.where, obstacles.UNEVEN_ROUNDS)
            leaving = number.leave(after)
            self.body.carry_between(number.entering, leaving)
            self.body.inside.update(leaving.all_input_nodes)

    def _hand_on_grown(self, own: Round, growing: GrowingTensor, after: torch.Tensor | None) -> None:
        if after is None or not growing.keeps_its_form_in(after):
            raise CannotRoll(self.where, obstacles.CHANGING_FORM)
        if own.writes_to(growing.entering) or not own.has_made_the_memory_of(*self._nodes(after)):
            raise CannotRoll(self.where, obstacles.SHARED_MEMORY)
        self.body.carry_between(growing.entering, growing.leave(after))

    def joined(self, join: Callable[[Place, int, int], torch.Tensor], place: Place, dim: int) -> torch.Tensor:
        last_before = programs.last_node(self._tracer.graph)
        joined = join(place, dim, self.body.slots)
        self.body.slots += 1
        self.body.inside.update(nodes_after(last_before))
        return joined

    def _nodes(self, *tensors: torch.Tensor) -> list[Node]:
        nodes = [private_torch.node_of(self._tracer, each) for each in tensors]
        if None in nodes:
            raise CannotRoll(self.where, "it adds a stored tensor to a list")
        return nodes


@dataclass(frozen=True, eq=False)
class _ExportedPieces(Pieces):
    first: torch.Tensor
    each_later: torch.Tensor  # a value of the body
    loop: int
    count: torch.SymInt

    @property
    def are_alike(self) -> bool:
        return private_torch.are_of_one_form(self.first, self.each_later)

    @property
    def can_be_stacked(self) -> bool:
        return self.first.dtype == self.each_later.dtype and self.first.dim() == self.each_later.dim()

    @property
    def rank(self) -> int:
        return self.first.dim()

    def changed(self, change: Change) -> Pieces:
        return replace(self, first=change(self.first), each_later=change(self.each_later))

    def _stack(self, slot: int) -> torch.Tensor:
        markers.mark(self.first, Label(labels.FIRST, self.loop, slot))
        shape = [cast(int, self.count), *self.first.shape]  # the sizes of a later piece may exist only in the body
        return markers.mark(self.each_later, Label(labels.STACK, self.loop, slot), shape)

    def _carried_along(self, place: Place, dim: int, slot: int) -> torch.Tensor:
        so_far = markers.mark(self.first, Label(labels.ENTER, self.loop, slot), open_axis=dim)
        longer = torch.cat(place.in_its_order([so_far, self.each_later]), dim)
        return markers.mark(longer, Label(labels.LEAVE, self.loop, slot), open_axis=dim)
