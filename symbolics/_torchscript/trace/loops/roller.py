"""Rolling the loops of one trace."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from types import FrameType
from typing import Any, cast

import torch

from onnxscript_ops._interface import (
    LOWEST_OPSET,
    CannotRoll,
    Export,
    RolledLoops,
    Roller,
    Run,
    aten,
    labels,
    obstacles,
    structure,
)

from ... import private_torch
from ..conditions import TracedCondition
from ..fallbacks import Fallbacks
from ..numbers import Number
from . import aftermath, indices
from .lessons import Lessons
from .loop import Loop, Watched

_NEEDS_A_NUMBER = "Python needs a number that changes from one round to the next"


class TracedRoller(Roller[Loop, Number]):
    def __init__(self, watched: Watched, run: Run, fallbacks: Fallbacks, export: Export) -> None:
        is_ours_to_finish = export.will_finish and export.is_standard_onnx
        # The target runtimes take few forms of Loop.
        takes_loops = private_torch.opset() >= LOWEST_OPSET and export.settings.runtime is None
        self.is_possible = is_ours_to_finish and takes_loops and aten.torch_version() >= (2, 6)
        super().__init__(run, fallbacks.rolling, self.is_possible)
        self._watched = watched
        self._lessons = fallbacks.lessons
        self._unread: list[tuple[TracedCondition, bool]] = []  # which only a question in a body needs
        self._answers: dict[Hashable, bool] = {}
        self._has_spare_rounds_to_drop = False

    @property
    def may_roll_here(self) -> bool:
        return self._watched.is_tracing and super().may_roll_here

    def _varies(self, count: object) -> bool:
        return type(count) is Number and type(count.plain) is int

    def as_a_number(self, size: object) -> int:
        if isinstance(size, torch.Tensor) and size.dim() == 0:
            size = size.item()
        return cast(int, size)

    def at_least_one(self, count: Number) -> int:
        return self.as_a_number(count.tensor.clamp(min=1))

    def shorter(self, first: Number, second: Number) -> int:
        return self.as_a_number(torch.minimum(first.tensor, second.tensor))

    def _new_loop(self, count: Number, frame: FrameType, where: str) -> Loop:
        lessons = self._lessons.setdefault((frame.f_code, frame.f_lasti), Lessons())
        with self._watched.unwatched():
            return Loop(len(self._loops), count, frame, self._watched, lessons, where)

    def _later_rounds(self, loop: Loop) -> Iterator[Any]:
        return loop.later_rounds(self._run.lengthens_loops)

    def _indices(self, count: Number, frame: FrameType) -> Iterator[Any]:
        """Inside a spare round a loop only has to run."""
        if not self._bodies or not self._bodies[-1].is_in_a_spare_round:
            return super()._indices(count, frame)
        outer = self._bodies[-1]
        return (outer.index(labels.SPARE_INDEX, place) if place else 0 for place in range(int(count.plain)))

    def answer(self, condition: TracedCondition) -> bool:
        """The run's, but in a body only an answer that is the same in every round will do."""
        if not self.is_in_a_body:
            answer = self._run.ask(condition)
            self._unread.append((condition, answer))
            return answer
        kind = condition.read()
        if kind is None or indices.is_settled(condition.value):
            return condition.answer_for_example()
        for earlier, answer in self._unread:
            if earlier_kind := earlier.read():
                self._answers[earlier_kind.identity] = answer
        self._unread.clear()
        if kind.identity not in self._answers:
            self.give_up_on_a_branch()
        return self._answers[kind.identity]

    def before_a_gradient(self) -> None:
        if self._loops:
            raise CannotRoll(self.first_place, "the model takes a gradient after it")

    def finish(self, results: object, conditions: Mapping[int, torch.Value]) -> None:
        """When the model has returned. The conditions of lost numbers and assumptions have negative keys."""
        self._require_an_orderly_end()
        if not self._loops:
            return
        returned = [private_torch.value_of(each.item) for each in structure.tensors_in(results)]
        questions = [value for key, value in conditions.items() if key >= 0]
        needed = {*returned, *questions}
        obstacle = None
        for loop in self._loops:
            # Its count may not matter. On another side, an inner loop may have had no rounds.
            if self._run.is_example and not aftermath.is_used(loop, self._watched.trace, needed):
                raise CannotRoll(loop.where, obstacles.UNUSED)
            of_a_round = aftermath.check(loop, self._watched.trace, needed)
            if not of_a_round.isdisjoint(conditions.values()):
                obstacle = CannotRoll(loop.where, _NEEDS_A_NUMBER)
        identities = frozenset(map(self._watched.trace.lineage.identity, questions))
        self._run.note_loops(RolledLoops(self.first_place, identities, obstacle))
        self._has_spare_rounds_to_drop = obstacle is None

    def drop_spare_rounds(self) -> None:
        """The last step before the trace is closed."""
        if self._has_spare_rounds_to_drop:
            aftermath.remove_spare_rounds(self._watched.trace.graph)
