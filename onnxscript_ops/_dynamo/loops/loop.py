"""The rounds of one loop that Python runs, and what is done between them."""

from __future__ import annotations

from collections.abc import Sequence
from types import FrameType

import torch
from torch.fx import Node

from ..._core.rolling import CannotRoll
from .. import private_torch
from . import lists, markers
from .body import Body, Carried, Round
from .markers import Label
from .variables import Variables


class Loop:
    """Made when the first round has ended. `frame` is that of the `for` statement."""

    body: Body
    pieces: Sequence[lists.Pieces]

    def __init__(self, number: int, count: torch.SymInt, frame: FrameType, tracer: torch.fx.Tracer, where: str) -> None:
        self.number = number
        self.where = where
        self.fillers: list[torch.Tensor] = []
        self._count = count
        self._frame = frame
        self._tracer = tracer
        self._rounds = torch.scalar_tensor(count, dtype=torch.int64)  # type: ignore[arg-type]
        self._lists = lists.lists_of_tensors(type(self._rounds))
        self._at_first = Variables(frame, tracer)
        self._before = self._at_first
        self._last_before_the_round = self._last_node()

    def begin_round(self, role: str) -> torch.SymInt:
        """Returns its index, of which torch.export knows only the range."""
        self._last_before_the_round = self._last_node()
        index = markers.mark(self._rounds, Label(role, self.number)).item()
        private_torch.assume(index >= 1)
        private_torch.assume(index < self._count)
        return index  # type: ignore[return-value]

    def end_spare_round(self) -> None:
        Round(self._tracer, self._last_before_the_round, self.where).undo_writes()
        self._lists = [each for each in self._lists if each.notes_one_more()]
        self._before = self._variables()
        for each in self._lists:
            self.fillers.append(markers.mark(each.first, Label(markers.SPARE, self.number)))
            each.fill(self.fillers[-1])

    def end_body(self) -> None:
        """Put the markers around the round that has just ended, and have its tensors stand for the loop's results."""
        growing = [each for each in self._lists if each.notes_one_more()]
        is_a_trial = self._before is not self._at_first
        if is_a_trial and len(growing) < len(self._lists):
            raise CannotRoll(self.where, "a list that it adds to does not grow by one tensor in every round")
        self._lists = growing
        copies = [each.later[-1].clone() for each in growing]
        own = Round(self._tracer, self._last_before_the_round, self.where)
        after = self._variables()
        changed = after.first_change_since(self._before) if is_a_trial else ""
        if changed:
            raise CannotRoll(self.where, f"it changes `{changed}`, which is no tensor")

        variables = [
            Carried(self._at_first.nodes.get(path), self._before.nodes.get(path), node)
            for path, node in after.nodes.items()
        ]
        last_pieces = [Carried(*self._nodes(each.first, *each.pieces[-2:])) for each in growing]
        pieces = [node for each in growing for node in self._nodes(each.first, each.later[-1])]
        self.body = own.make_body(self.number, [*variables, *last_pieces], pieces)
        self.pieces = [
            lists.Pieces(each.pieces, each.first.clone(), copy, self.number, self._count)
            for each, copy in zip(growing, copies)
        ]
        private_torch.redirect(self._tracer, self.body.results)
        del self._frame

    def _variables(self) -> Variables:
        for each in self._lists:
            each.show_only_the_first()
        variables = Variables(self._frame, self._tracer)
        for each in self._lists:
            each.show_all()
        return variables

    def _nodes(self, *tensors: torch.Tensor) -> list[Node]:
        nodes = [private_torch.node_of(self._tracer, each) for each in tensors]
        if None in nodes:
            raise CannotRoll(self.where, "it adds a stored tensor to a list")
        return nodes

    def _last_node(self) -> Node:
        return next(reversed(self._tracer.graph.nodes))
