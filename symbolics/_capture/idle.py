"""Telling that a branch only logs, where a model has it too often to try every path.

A model that prints a warning in any of 24 layers has millions of paths and one graph. A guard would make its file
fail for inputs that it serves. But such a branch may also count, or set a flag, so each mix of answers that would
show that is run: any number of them true, and any two in each of their four ways.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Sequence

from .plans import answers_by_place
from .run import Run
from .runner import Runner
from .stack import Stack
from .tree import Check, Path, Stretch

_MOST_RUNS = 256


def are_idle(places: Collection[Stack], paths: Sequence[Path], kept: Stretch, runner: Runner) -> bool:
    """Whether every path keeps its results and its conditions for other answers at these places."""
    plans = [(path, answers) for path in paths for answers in _mixes(path.run, places)]
    if len(plans) > _MOST_RUNS:
        return False
    checked: set[Stack] = set()
    for path, answers in plans:
        run, end = runner.run(dataclasses.replace(path.run.plan, questions=(), later_answers=answers, is_trial=True))
        if not isinstance(end, Path) or end.capture.identity != path.capture.identity:
            return False
        tests = {path.run.questions[number].test for number in kept.tested_on(path)}
        if not tests <= {question.test for question in run.questions}:
            return False
        # In `if a and b: raise`, another answer to `a` leads to one more question, which must be a check.
        further = {each.stack: number for number, each in enumerate(run.questions) if each.is_open}
        for stack in further.keys() - answers.keys() - checked:
            if not isinstance(runner.other_side(run, further[stack])[1], Check):
                return False
            checked.add(stack)
    return True


def _mixes(run: Run, places: Collection[Stack]) -> Iterator[dict[Stack, list[bool]]]:
    """The first few idle questions get one answer and the rest the other. All other questions keep theirs."""
    questions = [question for question in run.questions if question.is_open]
    count = sum(question.stack in places for question in questions)
    for first in (True, False):
        for few in range(count):
            idle_answers = iter([first] * few + [not first] * (count - few))
            yield answers_by_place(
                dataclasses.replace(each, answer=next(idle_answers)) if each.stack in places else each
                for each in questions
            )
