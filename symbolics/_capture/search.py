"""Finding a model's paths, by running it again for the other answer to each open question."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Generic

from onnxscript_ops._interface import Captured

from .idle import are_idle
from .run import Run
from .runner import LIKELY_A_CHECK, Runner
from .stack import Line, Stack
from .tree import Check, Fork, Gap, Path, Side, pruned
from .twins import Twins

MOST_PATHS = 32
_MOST_CHECKS_RUN, _MOST_GAPS_RUN = 128, 8  # at one place, where a loop could offer them without end

_TOO_MANY = Gap(
    f"the model has more than {MOST_PATHS} paths", "Write that branch with torch.where, or give the loop a fixed count"
)
_UNEQUAL_TWINS = Gap(
    "no step hands on tensors whose lengths lead there", "Export with an example that takes that side", is_quiet=True
)


@dataclass
class _Pending:
    """The side of a fork that `run` has not taken."""

    fork: Fork
    run: Run
    end: Path | Check | Gap  # of that run


def find_paths(runner: Runner[Captured]) -> Search[Captured]:
    search = _from_the_example(runner)
    if search.is_cut_short and (idle := search.idle_places()):
        shorter = _from_the_example(runner, passed_over=idle)
        if are_idle(idle, shorter.paths, pruned(shorter.tree, {}), runner):
            return shorter
    return search


def _from_the_example(runner: Runner[Captured], passed_over: Collection[Stack] = ()) -> Search[Captured]:
    """Only the paths that are found can show whether every step keeps the twins equal."""
    twins = runner.twins()
    search = Search(runner, runner.example, passed_over, twins)
    if search.relies_on_twins and not twins.stay_equal_on(search.paths):
        return Search(runner, runner.example, passed_over)
    return search


class Search(Generic[Captured]):
    """Grows the `tree` from a first path. The questions at the places that are `passed_over` are no forks."""

    def __init__(
        self,
        runner: Runner[Captured],
        first: Path[Captured],
        passed_over: Collection[Stack] = (),
        twins: Twins | None = None,
    ) -> None:
        self._runner = runner
        self._passed_over = passed_over
        self._twins = twins
        self.relies_on_twins = False
        self.paths = [first]
        self.partings: dict[Stack, tuple[Path, Path]] = {}  # the first two paths that part at a question on data
        self.is_cut_short = False
        self._pending: list[_Pending] = []
        self._tried: set[Stack] = set()
        self._checks: Counter[Stack] = Counter()
        self._gaps: dict[Stack, list[Gap]] = defaultdict(list)
        self._raising_lines: dict[Line, Line | None] = {}  # of each line that has been a check
        self._branching: set[Stack] = set()  # whose other side has given a path
        self._mattering: set[Stack] = set()  # whose other side has given a gap, or another graph
        self.tree = self._forks_to(first, first.run)
        while pending := self._next():
            self._try_other_side(pending)
        self.is_cut_short |= bool(self._pending)

    def idle_places(self) -> set[Stack]:
        """Those whose other side has never changed the graph, as where a model only logs."""
        return self._branching - self._mattering

    def places_on_sizes(self) -> set[Stack]:
        """Those with a path on both sides."""
        return self._branching - self.partings.keys()

    def _forks_to(self, end: Path | Check | Gap, run: Run) -> Side:
        """The part of the tree that a run has added. Its other sides are gaps until they are tried."""
        side: Side = end
        added: list[_Pending] = []
        for number in reversed(range(len(run.plan.questions), len(run.questions))):
            question = run.questions[number]
            if question.is_open and question.stack not in self._passed_over:
                sides = {question.answer: side, not question.answer: _TOO_MANY}
                side = Fork(number, question.stack, question.test, sides)
                added.append(_Pending(side, run, end))
        self._pending += reversed(added)
        return side

    def _next(self) -> _Pending | None:
        """New places come first. Then it soon shows whether there are too many paths."""
        if self.is_cut_short:
            return None
        for position, pending in enumerate(self._pending):
            if pending.fork.stack not in self._tried:
                return self._pending.pop(position)
        expected = sum(pending.fork.stack in self._branching for pending in self._pending)
        if not self._pending or len(self.paths) + expected > MOST_PATHS:
            return None
        return self._pending.pop(0)

    def _needs_unequal_twins(self, pending: _Pending) -> bool:
        """Or an empty input. If it does not, the side is to be tried with equal ones."""
        run, number = pending.run, pending.fork.number
        other = self._twins.other_side(run, number) if self._twins else None
        if other is None:
            return False
        if not other.examples:
            return not other.is_reachable
        with_equal_twins = replace(run.questions[number], other_sizes=other.examples)
        if with_equal_twins.needs_an_empty_input:
            return True
        run.questions[number] = with_equal_twins
        return False

    def _try_other_side(self, pending: _Pending) -> None:
        """Find where the other answer at a fork leads. Earlier results at the same line can spare the run."""
        fork = pending.fork
        stack = pending.fork.stack
        answer = not pending.run.questions[fork.number].answer
        self._tried.add(stack)
        if self._checks[stack] >= _MOST_CHECKS_RUN:
            fork.sides[answer] = LIKELY_A_CHECK
            return
        if len(self._gaps[stack]) >= _MOST_GAPS_RUN:
            fork.sides[answer] = self._gaps[stack][-1]
            return
        if self._needs_unequal_twins(pending):
            self.relies_on_twins = True
            fork.sides[answer] = _UNEQUAL_TWINS
            return
        # This part of the tree is behind a guard anyway, or this place has one on another path.
        expects_a_guard = isinstance(pending.end, Gap) or LIKELY_A_CHECK in self._gaps[stack]
        # In a file that has a guard or an If already, one more for an empty input costs less than a capture.
        question = pending.run.questions[fork.number]
        is_cheap = bool(self._mattering) and question.needs_an_empty_input
        if (expects_a_guard or is_cheap) and self._runner.eager.rejects_other_side(question):
            fork.sides[answer] = LIKELY_A_CHECK
            return
        raising_line = self._raising_lines.get(stack.line)
        if raising_line and self._runner.raises_at(raising_line, pending.run, fork.number):
            fork.sides[answer] = Check()
            return
        may_be_alike = stack not in self._mattering
        checks = self._checks.keys() - self._branching
        run, end = self._runner.other_side(pending.run, fork.number, may_be_alike, checks)
        if isinstance(end, Path) and len(self.paths) == MOST_PATHS:
            self.is_cut_short = True
            return
        if isinstance(end, Gap) and pending.end is LIKELY_A_CHECK:
            end = LIKELY_A_CHECK
        fork.sides[answer] = self._forks_to(end, run)
        if isinstance(end, Check):
            self._checks[stack] += 1
            self._raising_lines[stack.line] = end.line
        elif isinstance(end, Gap):
            self._gaps[stack].append(end)
            self._mattering.add(stack)
        else:
            self.paths.append(end)
            self._branching.add(stack)
            if question.is_on_data and isinstance(pending.end, Path):
                self.partings.setdefault(stack, (pending.end, end))
            if not isinstance(pending.end, Path) or pending.end.capture.identity != end.capture.identity:
                self._mattering.add(stack)
