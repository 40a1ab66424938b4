"""Telling whether a number that has left the graph matters, by running the model with other numbers in its place.

`x * int(n)` then gives another graph, and needs a guard. `print(int(n))` and `assert int(n) > 0` do not.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from .stack import Stack
from .tree import Check, Gap, Guard, Path

if TYPE_CHECKING:
    from .run import Change
    from .runner import Runner

_MOST_LITERALS = 8
_LARGE = 2**20  # beyond most thresholds, and still fit for `range`
_GAP = Gap(
    "a number that changes with the input leaves the trace as a plain Python value",
    "Keep it a tensor (n ** 0.5 for math.sqrt(n), n.long() for int(n), torch.empty for a legacy constructor), "
    "or use dynamo=True",
    is_about_a_number=True,
)


def guards_of(path: Path, runner: Runner) -> list[Guard]:
    lost = path.run.lost_numbers
    mattering = {stack for stack in dict.fromkeys(lost.values()) if _matters(path, stack, runner)}
    return [Guard(number, stack.where, True, _GAP) for number, stack in lost.items() if stack in mattering]


def _matters(path: Path, stack: Stack, runner: Runner) -> bool:
    """Unless some other number gives the same graph, and none gives another."""
    is_ever_the_same = False
    for change in _changes(stack):
        plan = dataclasses.replace(path.run.plan, questions=path.run.questions, changes={stack.lines: change})
        _, end = runner.run(plan)
        if isinstance(end, Path) and end.capture.identity == path.capture.identity:
            is_ever_the_same = True
        elif not isinstance(end, Check) and not (isinstance(end, Gap) and end.is_quiet):
            return True
    return not is_ever_the_same


def _changes(stack: Stack) -> Iterator[Change]:
    """The first shows nearly every use. The others are for comparisons, mostly with a literal of the same function."""
    yield lambda number: number + 1
    yield lambda number: number + -1
    constants = [each for code, _ in stack.lines[:1] for each in code.co_consts if type(each) in (int, float)]
    literals = [each for each in constants if math.isfinite(each) and abs(each) < _LARGE][:_MOST_LITERALS]
    for value in dict.fromkeys([0, *literals, _LARGE]):
        yield lambda number, value=value: number * 0 + value  # type: ignore[misc]
