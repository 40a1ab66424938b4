"""Telling whether a number that has left the graph matters, by running the model with other numbers in its place.

`x * int(n)` then gives another graph, and needs a guard. `print(int(n))` and `assert int(n) > 0` do not.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import itertools
import math
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence

import torch

from .plans import Change, Plan
from .run import LostNumber, Run
from .runner import Runner
from .stack import Stack
from .tree import Check, Gap, Guard, Path, Stretch

_MOST_LITERALS = 8
_LARGE = (2**12, 2**20)  # in this order, since the number may count the rounds of a loop
_APART = (1, 2**6, 2**12)
_CAUSE = "a number that changes with the input leaves the graph as a plain Python value"
_FOR_SIZES = (
    "Use the size itself (torch.full((), n).atan() for math.atan(n), torch.empty(n) for a legacy constructor), "
    "or make that axis static"
)
_FOR_DATA = "Keep it a tensor (t.long() for int(t)), or loop over every case and choose with `if` or torch.where"
_BLIND_LOOKUP = "a number that changes with the input is looked up among keys that are too many, or come out of a call"
_FOR_LOOKUPS = "Put a small set or dict in a variable first. For a large one, index a tensor or use torch.isin"


class _Effect(enum.Enum):
    NONE = enum.auto()
    ANOTHER_GRAPH = enum.auto()
    UNKNOWN = enum.auto()  # the model rejects that number, or it is the example's


def guard_lost_numbers(paths: Sequence[Path], kept: Stretch, runner: Runner) -> None:
    """Guard the numbers that Python has taken out of tensors, where another value would give another graph."""
    compared: set[Hashable] = set()  # the lines at which no comparison has shown
    for path in paths:
        lost = path.run.lost_numbers.values()
        _add_guards(path, _stacks_of(each for each in lost if each.lookup.is_blind))  # no trial would hit on a key
        stacks = _stacks_of(each for each in lost if not each.lookup.is_blind)
        if not stacks:
            continue
        trials = _Trials(path, kept.trial_of(path), runner)
        lines = {each.lines for each in stacks}
        # Another path can still compute with the number.
        if lines <= compared and trials.effect(stacks, _NEIGHBOURS[0]) is _Effect.NONE:
            continue
        if trials.matter(stacks):
            _add_guards(path, trials.culprits_among(stacks))
        else:
            compared |= lines


def _stacks_of(lost: Iterable[LostNumber]) -> list[Stack]:
    return list({each.stack.lines: each.stack for each in lost}.values())


def _add_guards(path: Path, stacks: Sequence[Stack]) -> None:
    for stack in stacks:
        for key, lost in path.run.lost_numbers.items():
            if lost.stack.lines == stack.lines:
                path.guards.append(Guard(key, stack.where, True, _gap_for(lost)))


def _gap_for(lost: LostNumber) -> Gap:
    if lost.lookup.is_blind:
        return Gap(_BLIND_LOOKUP, _FOR_LOOKUPS, is_about_a_number=True)
    if not lost.looped_axes:
        way_out = _FOR_DATA if lost.is_from_data else _FOR_SIZES
        return Gap(_CAUSE, way_out, is_about_a_number=True)
    axes = ", ".join(sorted(lost.looped_axes))
    cause = f"the count of a Python loop changes with a dynamic axis ({axes})"
    return Gap(cause, "Work on the whole tensor, or make that axis static", is_about_a_number=True)


class _Trials:
    """Of one path."""

    def __init__(self, path: Path, plan: Plan, runner: Runner) -> None:
        self._path = path
        self._plan = plan
        self._runner = runner

    def culprits_among(self, stacks: Sequence[Stack]) -> Sequence[Stack]:
        """Of places whose numbers matter together. All of them, if none does alone."""
        if len(stacks) == 1:
            return stacks
        return [each for each in stacks if self.matter([each])] or stacks

    def matter(self, stacks: Collection[Stack]) -> bool:
        """They do, unless some other numbers give the same graph and none give another."""
        effects = []
        for change in _changes(self._path, stacks):
            effects.append(self.effect(stacks, change))
            if _Effect.ANOTHER_GRAPH in effects:
                return True
        # The bounds of nested loops may cancel out when all are set to one number, so only the neighbours count.
        if any(stack.is_before_a_for for stack in stacks):
            return _Effect.NONE not in effects[: len(_NEIGHBOURS)]
        return _Effect.NONE not in effects

    def effect(self, stacks: Collection[Stack], change: Change) -> _Effect:
        """Run the path again with the numbers at `stacks` changed, and see whether its graph stays."""
        changes = {stack.lines: change for stack in stacks}
        run, end = self._runner.run(dataclasses.replace(self._plan, changes=changes))
        has_reached_pytorch = bool(run.failed_calls - self._path.run.failed_calls)
        if run.has_strayed or run.changed_questions or has_reached_pytorch:
            return _Effect.ANOTHER_GRAPH
        if not isinstance(end, Path):
            has_taken_the_number = run.has_returned or run.signs.has_left_forward
            return _Effect.ANOTHER_GRAPH if has_taken_the_number else _Effect.UNKNOWN
        if not self._has_the_paths_graph(end) or self._has_met_a_new_branch(run):
            return _Effect.ANOTHER_GRAPH
        return _Effect.NONE if run.has_changed_a_number else _Effect.UNKNOWN

    def _has_the_paths_graph(self, end: Path | Gap) -> bool:
        return isinstance(end, Path) and end.capture.identity == self._path.capture.identity

    def _has_met_a_new_branch(self, run: Run) -> bool:
        """As where `count > 1 and x.any()` gets to its second half, or a set compares a number with a key."""
        numbers = range(len(run.plan.questions), len(run.questions))
        first_at = {run.questions[each].stack: each for each in reversed(numbers) if run.questions[each].is_open}
        for number in first_at.values():
            _, end = self._runner.other_side(run, number)
            if not isinstance(end, Check) and not self._has_the_paths_graph(end):
                return True
        return False


def _next_to(direction: int, number: torch.Tensor) -> torch.Tensor:
    if not number.is_floating_point():
        return number + direction
    distance = number.abs() / 128 + 2**-10
    return number + direction * distance


_NEIGHBOURS = [functools.partial(_next_to, 1), functools.partial(_next_to, -1)]


def _changes(path: Path, stacks: Collection[Stack]) -> Iterator[Change]:
    """The neighbours show nearly every use. The others are for comparisons, mostly with a number that is at hand."""
    yield from _NEIGHBOURS
    for value in _values_to_try(path, stacks):
        yield functools.partial(_filled, value)
    lines = {stack.lines for stack in stacks}
    lost = [each for each in path.run.lost_numbers.values() if each.stack.lines in lines]
    if any(each.is_from_data and each.example.is_floating_point() for each in lost):
        yield functools.partial(_floats_filled, math.nan)
        yield functools.partial(_floats_filled, math.inf)
    if any(each.example.numel() > 1 for each in lost):
        yield _far_apart
    if len(lost) > 1:  # which Python may compare with each other
        yield functools.partial(_each_another, itertools.cycle(_APART))
        yield functools.partial(_each_another, itertools.cycle(reversed(_APART)))


def _values_to_try(path: Path, stacks: Collection[Stack]) -> Iterable[float]:
    large = _LARGE[:1] if any(stack.is_before_a_for for stack in stacks) else _LARGE
    constants = [each for stack in stacks for each in stack.line[0].co_consts if type(each) in (int, float)]
    literals = list(dict.fromkeys(each for each in constants if math.isfinite(each)))
    named = [each for stack in stacks for each in path.run.numbers_named.get(stack.lines, ())]
    others = [each for each in dict.fromkeys(named) if abs(each) < large[-1] and each not in (0, -1, *literals)]
    most = _MOST_LITERALS * len(stacks)
    return dict.fromkeys([0, -1, *literals[:most], *others[:most], *large, -_LARGE[0]])


def _filled(value: float, number: torch.Tensor) -> torch.Tensor:
    return torch.full_like(number, value, dtype=torch.float64)


def _each_another(values: Iterator[int], number: torch.Tensor) -> torch.Tensor:
    return _filled(next(values), number)


def _floats_filled(value: float, number: torch.Tensor) -> torch.Tensor:
    """The same line may also lose the count of those floats."""
    return _filled(value, number) if number.is_floating_point() else number


def _far_apart(numbers: torch.Tensor) -> torch.Tensor:
    """For what tests their spread, their order, or whether any two are equal."""
    if not numbers.dim():
        return numbers
    steps = torch.arange(numbers.numel(), device=numbers.device)
    return steps.reshape(numbers.shape) * _LARGE[0]
