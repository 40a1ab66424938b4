"""Capturing branches that have nothing to do with each other, where a model has too many of them to try every path.

    for number, expert in enumerate(experts):
        chosen = choices == number
        if chosen.any():
            y[chosen] = expert(x[chosen])

Eight experts make 256 paths. But each of those branches is a *switch*: its answer changes one piece of the graph, and
the model goes on alike. So one path takes the longer side of every switch, and has a *flip* for each, with the other
answer there. `composition.py` puts those together, and tests the result on further mixes of answers.

No set of mixes would show every way in which a flag or a counter can act. So a flip must also come to the next switch
with the path's own Python values. Then, switch by switch, no mix has others. A constant tensor could serve as a flag
too, so each one that Python reads must be made alike in all runs.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from .plans import Question, answers_by_place
from .python_values import PythonValues
from .run import Run
from .runner import Outcome, Runner
from .search import Search
from .stack import Stack
from .tree import Check, Path, Switches, Variant

MOST_SWITCHES = 64  # on all paths together. Each costs two exports.


class _Slot(NamedTuple):
    """Names a question in every run that asks it, whichever sides of the switches that run takes."""

    stack: Stack
    switches_before: int
    repeat: int


def find_switched_paths(search: Search, runner: Runner) -> Search | None:
    """After a `search` that was cut short, one in which no switch is a fork. None if that does not help."""
    places = _likely_switches(search.partings)
    if not places:
        return None
    first = _longest_path(places, runner)
    if first is None:
        return None
    shorter = Search(runner, first, passed_over=places)
    count = sum(len(_switches_in(path.run, places)) for path in shorter.paths)
    if shorter.is_cut_short or count > MOST_SWITCHES:
        return None
    for path in shorter.paths:
        if _switches_in(path.run, places):
            path.switches = _Variants(path, places, runner).capture()
            if path.switches is None:
                return None
    return shorter


def _likely_switches(partings: Mapping[Stack, tuple[Path, Path]]) -> list[Stack]:
    """The places at which the same branches follow after both answers, as they do not after a `break`."""

    def count_branches(path: Path) -> Counter[Stack]:
        return Counter(each.stack for each in path.run.questions if each.stack in partings)

    return [stack for stack, (one, other) in partings.items() if count_branches(one) == count_branches(other)]


def _longest_path(places: Sequence[Stack], runner: Runner) -> Path | None:
    """It takes the side with more work at each place. A flip then only leaves out or replaces what this path has."""

    def path_for(answers: Mapping[Stack, bool]) -> Path | None:
        _, end = runner.run(dataclasses.replace(runner.example.run.plan, favoured_answers=answers))
        return end if isinstance(end, Path) else None

    longest = path_for(dict.fromkeys(places, True))
    if longest is None:
        return None
    for place in places:
        other = path_for({**longest.run.plan.favoured_answers, place: False})
        if other is None:
            return None
        if other.capture.size > longest.capture.size:
            longest = other
    return longest


def _switches_in(run: Run, places: Collection[Stack]) -> list[int]:
    return [number for number, each in enumerate(run.questions) if each.is_open and each.stack in places]


class _Variants:
    """Captures those of one path."""

    def __init__(self, path: Path, places: Collection[Stack], runner: Runner) -> None:
        self._run = path.run
        self._places = places
        self._runner = runner
        self._switches = _switches_in(path.run, places)
        self._slots = self._slots_in(path.run)
        self._checks: set[Stack] = set()
        self._python_values: Mapping[int, PythonValues] = {}
        self._constants = dict(path.run.switch_log.constants)

    def capture(self) -> Switches | None:
        """None if one of them shows that the model does not go on alike."""
        if any(self._run.questions[number].is_on_sizes for number in self._switches):
            return None
        run, end = self._run_with(self._run.questions, watched=range(len(self._switches)))
        if not isinstance(end, Path):
            return None
        self._python_values = run.switch_log.values
        variants = []
        for flipped in self._mixes():
            variant = self._variant(flipped)
            if variant is None:
                return None
            variants.append(variant)
        flips = {variant.flipped[0]: variant for variant in variants if len(variant.flipped) == 1}
        return Switches(dict(sorted(flips.items())), variants)

    def _mixes(self) -> Iterator[tuple[int, ...]]:
        """The switches to flip: any count of them, any two in each of their four ways, and every other one.

        Flipping all is the likeliest to fail, and comes first.
        """
        switches = tuple(self._switches)
        runs = [switches[:count] for count in range(len(switches), 0, -1)]
        singles = [(number,) for number in switches]
        return filter(None, dict.fromkeys([*runs, *singles, switches[::2], switches[1::2]]))

    def _variant(self, flipped: tuple[int, ...]) -> Variant | None:
        wanted = [
            question.answered_otherwise() if number in flipped else question
            for number, question in enumerate(self._run.questions)
        ]
        watched = []
        if len(flipped) == 1:
            watched.append(self._switches.index(flipped[0]) + 1)
        run, end = self._run_with(wanted, watched)
        if not isinstance(end, Path):
            return None
        if not self._has_the_paths_values(run) or not self._reads_the_same_constants(run):
            return None
        numbers = {}
        for slot, own in self._slots_in(run).items():
            number = self._slots.get(slot)
            if number is not None and _are_answered_alike(run.questions[own], wanted[number]):
                numbers[number] = own
            elif not self._is_a_check(run, own):
                return None
        if not numbers.keys() >= set(self._switches):
            return None
        return Variant(end, flipped, numbers)

    def _run_with(self, wanted: Sequence[Question], watched: Collection[int]) -> Outcome:
        # The sizes give the other answers, so that none is forced on sizes that do not lead there.
        answers = answers_by_place(question for question in wanted if question.is_on_data)
        plan = dataclasses.replace(self._run.plan, questions=(), later_answers=answers, watched_switches=watched)
        return self._runner.run(plan)

    def _has_the_paths_values(self, run: Run) -> bool:
        for switch, values in run.switch_log.values.items():
            if switch not in self._python_values or not values.are_like(self._python_values[switch]):
                return False
        return True

    def _reads_the_same_constants(self, run: Run) -> bool:
        """As the first run that has read one at each place."""
        for place, recipes in run.switch_log.constants.items():
            if self._constants.setdefault(place, recipes) != recipes:
                return False
        return True

    def _slots_in(self, run: Run) -> dict[_Slot, int]:
        """The number of each open question."""
        slots = {}
        repeats: Counter[Stack] = Counter()
        switches_before = 0
        for number, question in enumerate(run.questions):
            if not question.is_open:
                continue
            slots[_Slot(question.stack, switches_before, repeats[question.stack])] = number
            repeats[question.stack] += 1
            if question.stack in self._places:
                switches_before += 1
                repeats.clear()
        return slots

    def _is_a_check(self, run: Run, number: int) -> bool:
        """Only a check may be asked on a variant alone, since the file will not test it."""
        stack = run.questions[number].stack
        if stack not in self._checks and isinstance(self._runner.other_side(run, number)[1], Check):
            self._checks.add(stack)
        return stack in self._checks


def _are_answered_alike(first: Question, second: Question) -> bool:
    if first.answer != second.answer or first.is_on_data != second.is_on_data:
        return False
    return first.is_on_data or first.test == second.test
