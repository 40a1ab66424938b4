"""Running a model on a side that the example does not take, and telling how that run has ended."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Generic, Union

import torch

from onnxscript_ops._interface import (
    CannotRoll,
    Captured,
    Export,
    ExportWarning,
    Sizes,
    Subject,
    UnsupportedError,
    first_line,
    is_the_users,
)

from .arrays import hooks as array_hooks
from .lent_arrays import check_lent_arrays
from .links import Links
from .plans import Change, Plan, Question, answers_by_place, answers_on_sizes
from .quiet import unheard
from .rehearsal import Rehearsal
from .rejections import Rejections
from .repeats import Repeats, are_close
from .run import STRAYS, Abandoned, Run
from .signs import Signs
from .sizes import Axes
from .stack import Line, Stack, is_raised_by_the_model, line_of
from .state import State
from .tree import Check, Gap, Path
from .twins import Twins
from .vectors import VectorTrials

LIKELY_A_CHECK = Gap("the model most likely raises there", "Make that check outside the model", is_quiet=True)
_NEVER_REACHED = Gap("the model fails earlier at such sizes", "Make that axis static", is_quiet=True)
_REACHED_OTHERWISE = Gap("at such sizes the model goes another way before that line", "Make that axis static")
_NO_INPUT_FOUND = Gap("no input of a fair size leads there", "Give that axis a maximum", is_quiet=True)
_NO_EMPTY_INPUT = Gap("that side, for an empty input, fails at export", "Make that axis static", is_quiet=True)
_GOES_ON = "a call on that side fails for the example, and the model goes on"
_NEEDS_AN_EXAMPLE = "Export with an example that takes that side, or write the branch with torch.where"
Outcome = tuple[Run, Union[Path, Check, Gap]]


class Runner(Generic[Captured]):
    """`capture` calls the model once."""

    example: Path[Captured]

    def __init__(self, subject: Subject, capture: Callable[[Run], Captured], links: Links, export: Export) -> None:
        self._capture = capture
        self._links = links
        self._subject = subject
        self._export = export
        self._roots = subject.model, subject.arguments, export.generators
        self._axes = Axes(subject.axes, subject.runs_on_stand_ins)
        self._states = [State(self._roots)]
        self._rehearsal: Rehearsal | None = None
        self._known_graphs: set[Hashable] = set()
        self._has_tried_our_int = False
        self._signs = Signs(subject.model)
        self._repeats = Repeats(subject, self._states, self._signs, export)
        self.eager = Rejections(self._repeats, self._axes)

    def start(self) -> None:
        """With the run on the example."""
        try:
            self.example = self._run_example(Plan(self._axes.example))
        except Exception:
            # The dynamo exporter has other ways to capture, which we do not watch.
            self._signs.of_state |= self._subject.runs_on_stand_ins
            self._states[0].restore()
            self.check_signs([])
            raise
        if self._links.has_arrays and self._links.has_disguised_a_tensor and self._sees_through_disguises():
            self._links.has_arrays = False
            self._states[0].restore()
            self.start()
            return
        self._has_tried_our_int = True  # all other runs must be like this one
        if self._links.are_used:
            self._states[0].replace_stand_ins()
        self.example = self._with_conversions_linked() or self.example
        while larger := self._larger_example():
            self.example = larger
        self._remember(self.example)

    def undo_the_example(self) -> None:
        self._states[0].restore()

    def _sees_through_disguises(self) -> bool:
        """Whether the model tells our lists and arrays from real ones, as `type(lengths) is list` does."""
        with self.restoring():
            expected = self._repeats.results()
            with array_hooks.in_an_eager_call():
                results = self._repeats.results()
        return expected is not None and results is not None and not are_close(expected, results)

    def _with_conversions_linked(self) -> Path[Captured] | None:
        """The example with our `int` and `float`, if that serves it better and still gives the same results."""
        if not self._links.can_link_conversions:
            return None
        had_arrays = self._links.has_arrays
        with self.restoring():
            unlink = self._link_conversions()
            if unlink is None:
                return None
            run = Run(self.example.run.plan, self._axes, self._states, self._links, self._signs)
            self._states[0].restore()
            with contextlib.suppress(Exception), unheard():
                linked = Path(run, run.call(self._capture))
                if self._is_better(linked):
                    return linked
        unlink()
        self._links.has_arrays = had_arrays  # our `list` may have made the run give them up
        return None

    def _is_better(self, linked: Path[Captured]) -> bool:
        """It loses or assumes less, or at no cost helps another side, or goes the way of eager mode."""
        example = self.example
        if _count_losses(linked.run) != _count_losses(example.run):
            return _count_losses(linked.run) < _count_losses(example.run)
        if len(linked.run.assumptions) < len(example.run.assumptions):
            return True
        goes_another_way = self._subject.runs_on_stand_ins and linked.capture.identity != example.capture.identity
        serves_a_side = bool(self._links.converting_on_sides)
        return (goes_another_way or serves_a_side) and len(linked.run.assumptions) <= len(example.run.assumptions)

    def _link_conversions(self) -> Callable[[], None] | None:
        """Unless that changes the eager results. Gives what takes them out again."""
        expected = self._repeats.results()
        unlink = self._links.link_conversions()
        results = self._repeats.results()
        if expected is not None and results is not None and are_close(expected, results):
            return unlink
        unlink()
        return None

    def _may_need_our_int(self, error: Exception) -> bool:
        """After a lost number, or a failure such as that of `assert isinstance(size, int)`. If so, it is linked now."""
        is_suspect = self._links.can_link_conversions or is_the_users(line_of(error)[0].co_filename)
        if self._subject.runs_on_stand_ins and is_suspect and not self._has_tried_our_int:
            self._links.note_failure(error)
        return self._try_our_int()

    def _try_our_int(self) -> bool:
        """It gets one try. Returns whether it is linked now."""
        if self._has_tried_our_int or not self._links.can_link_conversions:
            return False
        self._has_tried_our_int = True
        self._links.are_used = True
        return self._link_conversions() is not None

    def _larger_example(self) -> Path[Captured] | None:
        """Where torch.export has taken a size of 1 to be always 1, a larger one gives it a graph for every size."""
        run = self.example.run
        kept_ones = run.kept_ones()
        if not kept_ones:
            return None
        with self.restoring():
            for sizes in self._axes.with_fewer_ones(run.plan.sizes):
                if larger := self._example_at(sizes):
                    return larger
            # The size is a computed one, such as the number of chunks of a short input.
            enlarged = self._axes.enlarged
            for sizes in kept_ones[0].other_sizes:
                self._axes.enlarged = sizes
                larger = self._example_at(sizes)
                # A guard for a number would hold only at the larger sizes, and stop the user's own example.
                if larger and len(larger.run.kept_ones()) < len(kept_ones) and not _loses_a_size(larger.run):
                    return larger
            self._axes.enlarged = enlarged
        return None

    def _example_at(self, sizes: Sizes) -> Path[Captured] | None:
        self._states[0].restore()
        with contextlib.suppress(Exception), unheard():
            return self._run_example(dataclasses.replace(self.example.run.plan, sizes=sizes))
        return None

    def check_signs(self, paths: Sequence[Path]) -> None:
        """Eager calls that settle what the runs have only given signs of."""
        if self._signs.of_state or self._signs.of_seeding:
            with self.restoring():
                for resize in self._resizings(paths):
                    self._repeats.check(resize)
        if self._signs.write_to_an_array:
            with self.restoring():
                check_lent_arrays(self._repeats, self._signs.write_to_an_array, self._export)

    def twins(self) -> Twins:
        return Twins(self._subject.axes, self.example)

    def vector_trials(self, paths: Sequence[Path]) -> VectorTrials:
        courses = {tuple(each.answer for each in path.run.questions if each.is_on_data) for path in paths}
        branches_on_data = len(courses) > 1
        return VectorTrials(self._subject, self._export.generators, self._resizings(paths), branches_on_data)

    def _resizings(self, paths: Sequence[Path]) -> list[Change]:
        """To the sizes of the example and of each path, without repeats."""
        all_sizes = [self._axes.example, *(path.run.plan.sizes for path in paths)]
        distinct = {tuple(each.items()): each for each in all_sizes}
        return [functools.partial(self._axes.resized, sizes=sizes) for sizes in distinct.values()]

    def _run_example(self, plan: Plan) -> Path[Captured]:
        """Capture the example. After a failure, try the other side of a check of data, or plain Python numbers."""
        turned: set[int] = set()
        while True:
            run = Run(plan, self._axes, self._states, self._links, self._signs)
            try:
                return Path(run, run.call(self._capture))
            except CannotRoll:  # a plain number from `int(lengths[i])` is another in each round
                if not self._try_our_int():
                    raise
            except Exception as error:
                last = len(run.questions) - 1
                if self._has_failed_a_check_of_data(run, error) and last not in turned:
                    turned.add(last)
                    questions = [*run.questions[:last], run.questions[last].answered_otherwise()]
                    plan = dataclasses.replace(plan, later_answers=answers_by_place(questions))
                elif not self._may_need_our_int(error) and not self._links.change_after(error):
                    raise
            self._states[0].restore()

    def _has_failed_a_check_of_data(self, run: Run, error: Exception) -> bool:
        """torch.export never looks at the example's values, so people give it any, or none at all."""
        if not self._subject.runs_on_stand_ins or not run.questions:
            return False
        last = run.questions[-1]
        return last.is_open and last.is_on_data and is_raised_by_the_model(error, last.stack.codes)

    def with_checks_assumed(self) -> Captured:
        """The graph that the exporter makes by itself, which takes each check of a size for granted."""
        checks_a_size = any(each.is_open and each.is_on_sizes for each in self.example.run.questions)
        if self._subject.runs_on_stand_ins and checks_a_size:
            self._states[0].restore()
            with contextlib.suppress(Exception), unheard():
                return self._run_example(dataclasses.replace(self.example.run.plan, meets_only_checks=True)).capture
        return self.example.capture

    @contextlib.contextmanager
    def restoring(self) -> Iterator[None]:
        """Around all other runs. Afterwards the model is as the example has left it."""
        after_the_example = self._states[0].later(self._roots)
        self._states.append(after_the_example)
        try:
            yield
        finally:
            after_the_example.restore()
            self._states.pop()

    def raises_at(self, line: Line, parent: Run, number: int) -> bool:
        """Whether the other side of a question does. Far quicker than `other_side`, for several questions of a run."""
        if not parent.questions[number].is_on_data or parent.plan.forces_sizes:
            return False

        def prepare() -> Callable[[], object]:
            self._states[0].restore()
            return self._subject.call_on(parent.input_for)

        if self._rehearsal is None or self._rehearsal.run is not parent:
            self._rehearsal = Rehearsal(parent, prepare)
        with unheard():
            return self._rehearsal.line_of_raise(number) == line

    def other_side(
        self, parent: Run, number: int, may_be_alike: bool = True, checks: Collection[Stack] = ()
    ) -> Outcome:
        """`may_be_alike` is false where this place has been seen to change the graph. `checks` have only raised."""
        *earlier, question = parent.questions[: number + 1]
        plan = dataclasses.replace(parent.plan, questions=[*earlier, question.answered_otherwise()], later_answers={})
        compared = [place for place, each in enumerate(plan.questions) if each.is_open]
        if not (self._subject.runs_on_stand_ins or parent.assumptions or parent.lost_numbers):
            # Reading hundreds of checks is slow beside a trace that ends at the next.
            compared = [place for place in compared if plan.questions[place].stack not in checks]
        plan = dataclasses.replace(plan, compared_questions=compared)
        if question.is_on_sizes:
            run, end = self._on_other_sizes(plan, question, may_be_alike)
            if isinstance(end, Gap):
                run, end = self._on_a_square_grid(plan, question) or (run, end)
        else:
            run, end = self._on_other_data(plan)
        while isinstance(end, Path) and (larger := self._larger_side(run)):
            run = larger.run
            end = larger
        return run, end

    def _larger_side(self, run: Run) -> Path[Captured] | None:
        """As `_larger_example`, at sizes that give the same answers."""
        kept_ones = run.kept_ones()
        if not kept_ones or run.plan.forces_sizes:
            return None
        for sizes in itertools.filterfalse(self.eager.rejects, kept_ones[0].other_sizes):
            larger, end = self.run(dataclasses.replace(run.plan, sizes=sizes))
            if isinstance(end, Path) and len(larger.kept_ones()) < len(kept_ones):
                return end
        return None

    def _on_other_data(self, plan: Plan) -> Outcome:
        """The answer is forced. If the example does not suit that side, as when it has no boxes, other values may."""
        run, end = self.run(plan)
        may_suit_others = isinstance(end, Gap) and bool(run.failed_calls) and not self._subject.runs_on_stand_ins
        if may_suit_others:
            for change in (torch.neg, _spread):
                refill = functools.partial(_if_floating, change)
                other_run, other_end = self.run(dataclasses.replace(plan, refill=refill))
                if isinstance(other_end, Path):
                    return other_run, other_end
        return run, end

    def _on_other_sizes(self, forced: Plan, question: Question, may_be_alike: bool) -> Outcome:
        """At sizes that really lead there, if some are known. Otherwise the answer is forced."""
        # torch.export makes a size of 1 static, and then the graph differs even if the model has done the same.
        if question.other_sizes:
            likeliest = question.other_sizes[0]
        else:
            likeliest = {}
        makes_a_size_one = any(size == 1 and forced.sizes[name] != 1 for name, size in likeliest.items())
        if self._subject.runs_on_stand_ins and makes_a_size_one and may_be_alike:
            run, end = self.run(dataclasses.replace(forced, forces_sizes=True))
            if isinstance(end, Path):
                return run, end
        failures = []
        for sizes in question.other_sizes:
            run, end = self.run(dataclasses.replace(forced, sizes=sizes, forces_sizes=False))
            if not isinstance(end, Gap):
                return run, end
            failures.append((run, end))
            if run.has_followed_the_plan and not run.has_returned and self.eager.rejects_other_side(question):
                return run, LIKELY_A_CHECK

        reached = [failure for failure in failures if failure[0].has_followed_the_plan]
        if reached:  # that side fails even on inputs that lead there
            run, end = reached[0]
            if question.needs_an_empty_input:
                return run, _NO_EMPTY_INPUT
            has_failed = not any(each.has_returned for each, _ in reached)
            if has_failed and self.eager.mostly_rejects_other_side(question):
                return run, LIKELY_A_CHECK
            return run, end
        run, end = self.run(dataclasses.replace(forced, forces_sizes=True))
        if not isinstance(end, Gap) or end.cause == STRAYS:
            return run, end
        if not failures:
            return run, _NO_INPUT_FOUND
        has_strayed = any(each.has_strayed for each, _ in failures)
        if has_strayed and not self.eager.mostly_rejects_other_side(question):
            return run, _REACHED_OTHERWISE
        return run, _NEVER_REACHED

    def _on_a_square_grid(self, plan: Plan, question: Question) -> Outcome | None:
        """Where the model rejects the usual sizes, as one that takes its tokens for the patches of an image does."""
        assert question.on_sizes is not None
        answers = answers_on_sizes(plan.questions)
        for sizes in self._axes.square_grids(question.on_sizes.axes, answers, plan.sizes):
            if self.eager.mostly_rejects_other_side(question) and not self.eager.rejects(sizes):
                run, end = self.run(dataclasses.replace(plan, sizes=sizes, forces_sizes=False))
                return (run, end) if run.has_followed_the_plan else None
        return None

    def run(self, plan: Plan) -> Outcome:
        """Run the model from its first state. The run ends as a path, a check or a gap."""
        run = Run(plan, self._axes, self._states, self._links, self._signs, self.example.run)
        self._states[0].restore()
        try:
            with unheard() as caught:
                path = Path(run, run.call(self._capture))
        except Abandoned as error:
            return run, Gap(str(error), _NEEDS_AN_EXAMPLE)
        except (Exception, SystemExit) as error:
            return run, self._end_of_failure(run, error)
        run.warnings += [str(each.message) for each in caught if each.category is ExportWarning]
        cause = self._flaw_in(path)
        if cause:
            return run, Gap(cause, _NEEDS_AN_EXAMPLE)
        # At sizes that lead elsewhere, such a graph may assume what is false on this side.
        if plan.forces_sizes and self._subject.runs_on_stand_ins and path.capture.identity not in self._known_graphs:
            return run, _NO_INPUT_FOUND
        self._remember(path)
        return run, path

    def _remember(self, path: Path[Captured]) -> None:
        if self._subject.runs_on_stand_ins:
            self._known_graphs.add(path.capture.identity)

    def _flaw_in(self, path: Path[Captured]) -> str:
        """Why this path cannot be joined with the example's, or nothing."""
        run = path.run
        example = self.example
        if not run.has_followed_the_plan or self._has_asked_otherwise(run):
            return STRAYS
        if run.failed_calls - example.run.failed_calls:
            return _GOES_ON
        if path.capture.form != example.capture.form:
            return "its results differ from the example's in number, nesting or dtype"
        return ""

    def _has_asked_otherwise(self, run: Run) -> bool:
        """The planned answers have then gone to other conditions, as in a loop over a set whose order changes."""
        if run.is_trial or run.lost_numbers:  # which may change a condition, and get guards
            return False
        if run.plan.sizes != self.example.run.plan.sizes:  # the same condition may then be read in another form
            return False
        return bool(run.changed_questions)

    def _end_of_failure(self, run: Run, error: BaseException) -> Check | Gap:
        """A check, if the model itself has raised on this side. Any other failure leaves a gap."""
        last = next((question for question in reversed(run.questions) if question.is_open), None)
        askers = last.stack.codes if last else ()
        has_new_failures = bool(run.failed_calls - self.example.run.failed_calls)
        is_raised = is_the_users(line_of(error)[0].co_filename) or is_raised_by_the_model(error, askers)
        run.has_failed_in_the_model = has_new_failures or is_raised
        run.has_run_out_of_items = isinstance(error, IndexError) and not has_new_failures
        if run.has_run_out_of_items and run.is_past_the_cases:
            return LIKELY_A_CHECK
        if run.has_followed_the_plan and not has_new_failures and is_raised_by_the_model(error, askers):
            # What the model did with that number may be why it raised.
            if run.has_an_unknown_number:
                return LIKELY_A_CHECK
            if len(run.questions) == len(run.plan.questions):
                return Check(line_of(error))
            return Check(None)
        if last and last.is_an_operators:  # as for the maximum of an empty selection
            return LIKELY_A_CHECK
        if has_new_failures and isinstance(error, UnsupportedError):
            return Gap(_GOES_ON, _NEEDS_AN_EXAMPLE)
        return Gap(f"that side fails at export ({first_line(error)})", _NEEDS_AN_EXAMPLE)


def _count_losses(run: Run) -> tuple[int, int]:
    """The numbers that Python has taken whole, and those of which it has only the hash, as einops' cache does.

    One that has been asked about each key that it may find will hardly need a guard.
    """
    lookups = [each.lookup for each in run.lost_numbers.values() if not each.lookup.keys]
    hashes = sum(each.is_by_hash and not each.is_blind for each in lookups)
    return len(lookups) - hashes, hashes


def _loses_a_size(run: Run) -> bool:
    return any(not each.is_from_data for each in run.lost_numbers.values())


def _if_floating(change: Change, tensor: torch.Tensor) -> torch.Tensor:
    return change(tensor.detach()) if tensor.is_floating_point() else tensor


def _spread(tensor: torch.Tensor) -> torch.Tensor:
    """Values of both signs, well beyond the usual range."""
    return 8 * torch.randn(tensor.shape, generator=torch.Generator().manual_seed(0), device="cpu").to(tensor)
