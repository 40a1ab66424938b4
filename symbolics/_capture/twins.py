"""Sparing the sides that only a cache with layers of different lengths would take.

    if needed > self.stored.size(1):        in each of 60 layers

Each layer's past has an axis of its own, so these are 60 questions. But those axes are *twins*: equal in the example,
and equal after a step if they were before. No sequence of steps gets different answers from two layers, so such a side
gets a guard in place of a capture.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence

from onnxscript_ops._interface import Axis, Sizes

from .plans import answers_on_sizes
from .run import Run
from .sizes import Answer, Axes, OtherSide
from .tree import Path


class Twins:
    def __init__(self, axes: Sequence[Axis], example: Path) -> None:
        by_size: dict[int, set[str]] = {}
        for axis in axes:
            by_size.setdefault(axis.size, set()).add(axis.name)
        self._groups = example.capture.growing_alike(set(map(frozenset, by_size.values())))
        self._shared_names = {name: min(group) for group in self._groups for name in group}
        renamed = [dataclasses.replace(axis, name=self._shared(axis.name)) for axis in axes]
        self._names = [axis.name for axis in axes]
        self._axes = Axes(renamed, runs_on_stand_ins=True)

    def stay_equal_on(self, paths: Iterable[Path]) -> bool:
        return all(path.capture.growing_alike(self._groups) == self._groups for path in paths)

    def other_side(self, run: Run, number: int) -> OtherSide | None:
        """Of a question, while all twins are equal. None unless its line asks about several of them."""
        question = run.questions[number]
        if question.on_sizes is None or self._shared_names.keys().isdisjoint(question.on_sizes.axes):
            return None
        at_the_line = answers_on_sizes(each for each in run.questions if each.stack.line == question.stack.line)
        if len({frozenset(each.condition.axes) for each in at_the_line}) < 2:
            return None
        wanted = self._about_shared_axes(Answer(question.on_sizes, not question.answer))
        earlier = list(map(self._about_shared_axes, answers_on_sizes(run.questions[:number])))
        current = {name: run.plan.sizes[name] for name in self._axes.example}
        found = self._axes.find(wanted, earlier, current)
        return OtherSide(list(map(self._for_each_axis, found.examples)), found.is_reachable)

    def _shared(self, name: str) -> str:
        return self._shared_names.get(name, name)

    def _for_each_axis(self, sizes: Sizes) -> Sizes:
        return {name: sizes[self._shared(name)] for name in self._names}

    def _about_shared_axes(self, answer: Answer) -> Answer:
        def holds(sizes: Sizes) -> bool | None:
            return answer.condition.holds(self._for_each_axis(sizes))

        axes = set(map(self._shared, answer.condition.axes))
        return Answer(dataclasses.replace(answer.condition, holds=holds, axes=axes), answer.value)
