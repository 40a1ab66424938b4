"""Rolling the loops of one run under torch.export."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Protocol, cast

import torch
from torch.fx import Node

from ..._core import aten
from ..._core.questions import Axis, Run
from ..._loops import labels
from ..._loops.iterables import Index
from ..._loops.roller import Roller
from .. import private_torch
from ..capture.habits import Habits
from ..capture.open_graph import OpenGraph
from . import assignment
from .lessons import Lessons
from .loop import Loop


class Watched(Protocol):
    graph: OpenGraph
    axes: dict[str, Axis]

    @property
    def is_watching(self) -> bool: ...

    def forget_the_graph(self) -> None:
        """Its nodes have been rewired."""


class ExportedRoller(Roller[Loop, "torch.SymInt"]):
    def __init__(self, watched: Watched, run: Run, habits: Habits, is_possible: bool) -> None:
        super().__init__(run, habits.rolling, is_possible)
        self._lessons = habits.lessons
        self._watched = watched

    def start_again(self) -> None:
        super().start_again()
        self._answers_on_sizes: dict[private_torch.Expression, bool] = {}

    def _varies(self, count: object) -> bool:
        return aten.is_symbolic(count) and self._watched.is_watching

    def as_a_number(self, size: object) -> Index:
        return cast(Index, size)

    def at_least_one(self, count: torch.SymInt) -> Index:
        return torch.sym_max(count, 1)

    def shorter(self, first: torch.SymInt, second: torch.SymInt) -> Index:
        return torch.sym_min(first, second)

    def _new_loop(self, count: torch.SymInt, frame: FrameType, where: str) -> Loop:
        lessons = self._lessons.setdefault((frame.f_code, frame.f_lasti), Lessons())
        return Loop(len(self._loops), count, frame, self._watched.graph.tracer, lessons, where)

    def _later_rounds(self, loop: Loop) -> Iterator[torch.SymInt]:
        if self._run.lengthens_loops:
            yield loop.begin_round(labels.SPARE_INDEX)
            loop.end_spare_round()
            del self._loops[loop.number + 1 :]  # those inside that round
        loop.open_growing_tensors()
        loop.open_running_numbers()
        yield loop.begin_round(labels.INDEX)
        loop.end_body()
        self._watched.forget_the_graph()

    def note_answer(self, condition: private_torch.Expression, answer: bool) -> None:
        """To a question about the inputs' sizes, which is the same in every round."""
        self._answers_on_sizes[condition] = answer

    def truth_in_a_body(self, truth: torch.Tensor | torch.SymBool) -> bool:
        """`i > 0` is true in every body, and `i > 1` only in some."""
        if isinstance(truth, torch.Tensor):
            self.give_up_on_a_branch()
        expression = private_torch.expression_of(truth)
        is_on_axes = all(symbol.name in self._watched.axes for symbol in expression.free_symbols)
        if not is_on_axes and aten.is_certain(truth):
            return True
        if not is_on_axes and aten.is_certain(torch.sym_not(truth)):
            return False
        return self.answer_in_a_body(expression)

    def answer_in_a_body(self, condition: private_torch.Expression | None) -> bool:
        if condition not in self._answers_on_sizes:
            self.give_up_on_a_branch()
        return self._answers_on_sizes[condition]

    def in_place_of(
        self, function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
    ) -> object:
        """Also of a call that writes at the index."""
        replaced = super().in_place_of(function, args, kwargs)
        if function is torch.Tensor.__setitem__ and self._bodies and assignment.has_a_symbolic_place(args[1]):
            return assignment.assign(*args)  # type: ignore[arg-type]
        return replaced

    def finish(self, returned: Collection[Node]) -> None:
        """When the model has returned these."""
        self._require_an_orderly_end()
        for loop in self._loops:
            loop.body.check_what_follows(returned)

    def identity(self) -> Hashable:
        """Of what each round hands to the next, which the results' own lineage does not reach."""
        graph = self._watched.graph
        leaves = [node for loop in self._loops for node in loop.body.carrying]
        return tuple(map(graph.identity, leaves))
