"""A model's paths as a tree. Each open question is a fork."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Generic, Union

from onnxscript_ops._interface import Captured

from .plans import Plan
from .run import Run
from .stack import Line, Stack


@dataclass(eq=False)
class Path(Generic[Captured]):
    """`forward` has returned."""

    run: Run
    capture: Captured
    guards: list[Guard] = field(default_factory=list)  # for the numbers that it has lost
    switches: Switches | None = None
    gap: Gap | None = None  # in its place, if the file cannot tell which inputs take it

    @property
    def variants(self) -> list[Variant]:
        return self.switches.variants if self.switches else []

    @property
    def flips(self) -> list[Path]:
        return [flip.path for flip in self.switches.flips.values()] if self.switches else []


@dataclass(frozen=True)
class Variant:
    """A path with the other answer at some of another path's switches."""

    path: Path
    flipped: tuple[int, ...]  # the numbers of those questions, on the other path
    numbers: Mapping[int, int]  # its own for each open question of the other path that it asks too


@dataclass(frozen=True)
class Switches:
    """The questions of a path that are no forks, since what each changes can be told apart. See `switches.py`."""

    flips: Mapping[int, Variant]  # each with the other answer to that question alone
    variants: list[Variant]  # those too


@dataclass(frozen=True)
class Check:
    """The model itself has raised."""

    line: Line | None = None  # at which it has, if that was straight after the last planned answer


@dataclass(frozen=True)
class Gap:
    """A side that the file will not hold."""

    cause: str
    way_out: str
    is_quiet: bool = False  # where the model most likely raises too, or no input gets there
    is_about_a_number: bool = False  # and not about a side of a branch


@dataclass(eq=False)
class Fork:
    number: int  # of its question in the runs that pass it
    stack: Stack
    test: Hashable  # as `Question.test`
    sides: dict[bool, Side]  # the one that was found first comes first


Side = Union[Path, Check, Gap, Fork]


@dataclass(frozen=True)
class Guard:
    """A question to which the file holds only one answer."""

    number: int
    where: str
    answer: bool
    gap: Gap
    test: Hashable = field(default_factory=object)  # like no other, unless it is known


@dataclass(eq=False)
class Branch:
    number: int
    stack: Stack
    test: Hashable
    if_true: Stretch
    if_false: Stretch


@dataclass(eq=False)
class Stretch:
    """What the file holds of a side: guards, and then a branch or the end of a path."""

    guards: list[Guard]
    checks: list[str]  # the places of those that are left out
    end: Path | Branch
    # The tests that every input here passes, or else the model raises. Each is with its answer.
    enforced: set[tuple[Hashable, bool]] = field(default_factory=set)

    def stretches(self) -> Iterator[Stretch]:
        yield self
        if isinstance(self.end, Branch):
            yield from self.end.if_true.stretches()
            yield from self.end.if_false.stretches()

    def paths(self) -> list[Path]:
        return [each.end for each in self.stretches() if isinstance(each.end, Path)]

    def tested_on(self, path: Path, with_guards: bool = True) -> set[int]:
        """The numbers of the conditions that a file tests on its way to this path."""
        numbers = set(path.switches.flips if path.switches else ())
        for stretch in self.stretches():
            if path not in stretch.paths():
                continue
            if with_guards:
                numbers.update(guard.number for guard in stretch.guards)
            if isinstance(stretch.end, Branch):
                numbers.add(stretch.end.number)
        return numbers

    def trial_of(self, path: Path) -> Plan:
        """For a run with the same answers, which compares the conditions that the file tests."""
        run = path.run
        return replace(run.plan, questions=run.questions, compared_questions=self.tested_on(path), is_trial=True)


def forks_in(root: Side) -> list[Fork]:
    """Each before those below it."""
    forks = [root] if isinstance(root, Fork) else []
    for fork in forks:
        forks.extend(side for side in fork.sides.values() if isinstance(side, Fork))
    return forks


def pruned(root: Side, lost: dict[Path, Gap]) -> Stretch:
    """Only the forks with a path on each side stay branches. `lost` are the paths that have no ONNX graph."""
    results: dict[Fork, Stretch | Check | Gap] = {}

    def result(side: Side) -> Stretch | Check | Gap:
        if isinstance(side, Path):
            return side.gap or lost.get(side) or Stretch(list(side.guards), [], side)
        if not isinstance(side, Fork):
            return side
        return results[side]

    for fork in reversed(forks_in(root)):
        results[fork] = _pruned_fork(fork, result(fork.sides[True]), result(fork.sides[False]))
    whole = result(root)
    assert isinstance(whole, Stretch)  # the example's path is in it
    return whole


def _pruned_fork(fork: Fork, if_true: Stretch | Check | Gap, if_false: Stretch | Check | Gap) -> Stretch | Check | Gap:
    """A fork is a branch if both sides are paths and differ. One path alone gets a guard for a gap."""
    if isinstance(if_true, Stretch) and isinstance(if_false, Stretch):
        # The side that was found first holds the example, if either does.
        first, second = (if_true, if_false) if next(iter(fork.sides)) else (if_false, if_true)
        if _serves_for(first, second):
            checks = list(dict.fromkeys([*if_true.checks, *if_false.checks]))
            return Stretch(first.guards, checks, first.end, first.enforced & second.enforced)
        return Stretch([], [], Branch(fork.number, fork.stack, fork.test, if_true, if_false))

    answer = isinstance(if_true, Stretch)
    if answer:
        kept = if_true
        other = if_false
    else:
        kept = if_false
        other = if_true
    if not isinstance(kept, Stretch):
        gaps = [side for side in (kept, other) if isinstance(side, Gap)]
        return min(gaps, key=lambda gap: gap.is_quiet, default=Check())
    if isinstance(other, Gap):
        kept.guards.insert(0, Guard(fork.number, fork.stack.where, answer, other, fork.test))
    else:
        kept.checks.insert(0, fork.stack.where)
        kept.enforced.add((fork.test, answer))
    return kept


def _serves_for(first: Stretch, second: Stretch) -> bool:
    """Whether they make the same tests, and compute the same after each answer. So it is where a branch only logs."""
    if len(first.guards) != len(second.guards) or not all(map(_stops_and_warns_alike, first.guards, second.guards)):
        return False
    one, other = first.end, second.end
    if isinstance(one, Path) and isinstance(other, Path):
        has_switches = bool(one.switches or other.switches)
        return not has_switches and one.capture.identity == other.capture.identity
    if isinstance(one, Path) or isinstance(other, Path) or one.test != other.test:
        return False
    return _serves_for(one.if_true, other.if_true) and _serves_for(one.if_false, other.if_false)


def _stops_and_warns_alike(kept: Guard, dropped: Guard) -> bool:
    loses_a_warning = kept.gap.is_quiet and not dropped.gap.is_quiet
    return (kept.test, kept.answer) == (dropped.test, dropped.answer) and not loses_a_warning
