"""One call of the model, whose questions are answered from a plan and then by the example."""

from __future__ import annotations

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch

from onnxscript_ops._interface import (
    Assumption,
    Captured,
    Condition,
    KeyForm,
    OnData,
    OnSizes,
    RolledLoops,
    Sizes,
    describe_tensor,
)

from . import reach, statements
from .arrays import calls as array_calls
from .arrays import hooks as array_hooks
from .arrays.elements import BUILTINS
from .links import Links, Restart
from .lookups import Lookup
from .memory import most_bytes
from .plans import Plan, Question, answers_on_sizes
from .python_values import SwitchLog
from .signs import Signs
from .sizes import Answer, Axes
from .stack import Line, Stack, current_stack, has_a_handler, models_frames
from .state import State, has_the_memory_of

# A loop that is entered against the example's wish may never end.
_MOST_EXTRA_QUESTIONS = 1000
_MOST_GUESSED_ROUNDS = 8
STRAYS = "the model takes another way there each time that it runs"


class Abandoned(BaseException):
    """Ends a run. It is no `Exception`, so that the model's own handlers let it pass."""


@dataclass(frozen=True)
class LostNumber:
    stack: Stack
    is_from_data: bool
    example: torch.Tensor
    looped_axes: Collection[str]  # if it is a size that counts the rounds of a `for` in a trace
    lookup: Lookup


@dataclass(frozen=True)
class Assumed:
    assumption: Assumption
    is_on_sizes: bool
    test: Hashable
    other_sizes: Sequence[Sizes] = ()  # at which it is false


class Run:
    def __init__(
        self, plan: Plan, axes: Axes, states: Sequence[State], links: Links, signs: Signs, example: Run | None = None
    ) -> None:
        self.plan = plan
        self.signs = signs
        self.is_example = example is None
        self.is_like_the_example = self.is_example or plan.repeats_the_example
        self.is_trial = plan.is_trial
        self.lengthens_loops = plan.lengthens_loops
        self.meets_only_checks = plan.meets_only_checks
        self.links_numbers = links.are_allowed
        self._axes = axes
        self._states = states
        self._links = links
        self._example = example
        self._is_running = False
        self.switch_log = SwitchLog(plan.watched_switches)
        self._clear()

    def _clear(self) -> None:
        self.questions: list[Question] = []
        self.changed_questions: set[int] = set()  # of those that the plan compares
        self.fixes: list[tuple[str, str, str]] = []
        self.warnings: list[str] = []
        self.failed_calls: set[Hashable] = set()
        self.has_an_unknown_number = False
        self.lost_numbers: dict[int, LostNumber] = {}
        # By the functions that are running where a number is lost, which may compare it with those.
        self.numbers_named: dict[tuple[Line, ...], list[float]] = {}
        self.assumptions: dict[int, Assumed] = {}
        self.loops: RolledLoops | None = None
        self.strangers: dict[Stack, list[str]] = {}  # the contents of those that are first used at each place
        self._met: dict[int, torch.Tensor] = {}  # those strangers, by their id
        self.type_tests: dict[Line, FrameType] = {}
        self.largest_tensor = 0  # in bytes
        self.switch_log.clear()
        self._lookups: dict[Stack, Lookup] = {}  # whose number Python is about to take
        self._assumed: set[Hashable] = set()
        self.has_changed_a_number = self.has_strayed = self.has_returned = self.has_failed_in_the_model = False
        self.is_past_the_cases = self.has_run_out_of_items = False
        self._unread: list[tuple[Condition, bool]] = []  # most runs on a check end before these are needed
        self._answers: dict[Hashable, bool] = {}
        self._size_answers: list[Answer] = []
        self._guesses: Counter[Stack] = Counter()
        self._later_answers = {stack: iter(answers) for stack, answers in self.plan.later_answers.items()}

    def call(self, capture: Callable[[Run], Captured]) -> Captured:
        """Stacks end at this frame."""
        while True:
            self._is_running = True
            had_arrays = self._links.has_arrays
            try:
                with self.signs.marking_the_seed(), self._with_arrays(), self.switch_log.around_the_run():
                    captured = capture(self)
                if self._links.lookups.learn_from_the_run():
                    raise Restart
                self.has_returned = True
                self._skip_unasked()
                self.switch_log.note_the_end()
                return captured
            except Restart:
                pass
            except Exception:
                # C++ code that tests an argument with `__index__` clears our Restart, and raises its own error.
                has_new_arrays = self._links.has_arrays and not had_arrays
                has_new_tables = self._links.lookups.learn_from_the_run()
                if not has_new_arrays and not has_new_tables:
                    raise
            finally:
                self._is_running = False
            self._states[0].restore()
            self._clear()

    def _with_arrays(self) -> contextlib.AbstractContextManager[None]:
        if self._links.has_arrays:
            return array_hooks.in_force(self._give_up_arrays, self._states[0].roots)
        return contextlib.nullcontext()

    def _give_up_arrays(self) -> None:
        if not self._is_running:  # and the model has kept one
            return
        if not self.is_example:
            raise Abandoned("that side uses an array of a dynamic size in a way that the exporter cannot follow")
        self._links.has_arrays = False
        raise Restart

    def start_again(self) -> None:
        self._clear()

    @property
    def has_followed_the_plan(self) -> bool:
        return len(self.questions) >= len(self.plan.questions)

    def input_for(self, tensor: torch.Tensor) -> torch.Tensor:
        resized = self._axes.resized(tensor, self.plan.sizes)
        if self.plan.refill:
            return self.plan.refill(resized)
        return resized

    def pinned_axes(self) -> set[str]:
        self._skip_unasked()
        self._read_planned()
        return self._axes.pinned(self._size_answers, self.plan.sizes)

    def before_write(self, tensor: torch.Tensor) -> None:
        if self._states[0].holds(tensor):
            self.signs.note_write()
        for state in self._states:
            state.before_write(tensor)

    def link_builtins(self, *names: str) -> None:
        if not self._is_running:
            return
        if self.is_example:
            self._links.link_builtins(names)
        elif not self.is_trial:
            self._links.note_a_wish(names)

    def note_a_type_test(self) -> None:
        frames = _models_frames() if self._is_running else []
        if frames and statements.tests_a_type(frames[0]):
            self.type_tests.setdefault((frames[0].f_code, frames[0].f_lineno), frames[0])

    def own_type_tests(self) -> dict[Line, FrameType]:
        if self._example is None:
            return {}
        return {line: frame for line, frame in self.type_tests.items() if line not in self._example.type_tests}

    @property
    def has_linked_arrays(self) -> bool:
        return self._links.has_arrays

    def with_linked_arrays(
        self, function: Callable[..., Any], args: Sequence[object], kwargs: Mapping[str, object]
    ) -> torch.Tensor | None:
        return array_calls.in_place_of(function, args, kwargs)

    def note_linked_number(self) -> None:
        self._links.are_used = True

    def branches_on_chunks(self) -> bool:
        return self._links.chunk_places.setdefault(_stack().where, False)

    def compares_whole_shapes(self) -> bool:
        lines = self._links.lines_with_whole_shapes
        return bool(lines) and _stack().line in lines

    def may_catch_an_error(self) -> bool:
        return any(has_a_handler(frame.f_code) for frame in _models_frames())

    def note_a_tensor(self, size: int) -> None:
        """Forced answers can double a size again and again, as in `while padded < n: padded *= 2`."""
        self.largest_tensor = max(self.largest_tensor, size)
        if self.plan.forces_sizes and self._example and size > most_bytes(self._example.largest_tensor):
            raise Abandoned("that side needs too much memory")

    def note_a_stranger(self, tensor: torch.Tensor, inputs: Sequence[torch.Tensor]) -> None:
        is_the_models = self._states[0].holds(tensor) and not has_the_memory_of(tensor, inputs)
        if not is_the_models and id(tensor) not in self._met:
            self._met[id(tensor)] = tensor
            self.strangers.setdefault(_stack(), []).append(describe_tensor(tensor))

    def note_failed_call(self) -> None:
        self.failed_calls.add(_stack().lines)

    def look_up(self, is_equal_to: Callable[[float], bool], form: KeyForm) -> float | None:
        frames = _models_frames()
        if not frames:
            return None
        lookup = self._links.lookups.made_by(frames[0], form)
        self._lookups[_stack()] = lookup
        return next(filter(is_equal_to, lookup.keys), None)

    def case_of(self, is_equal_to: Callable[[float], bool]) -> int | None:
        if not self._links.cases:
            return None
        stack = _stack()
        if stack.lines not in self._links.cases:
            return None
        cases = range(self._links.cases[stack.lines])
        case = next(filter(is_equal_to, cases), None)
        if case is None:
            self._lookups[stack] = Lookup(cases)
            self.is_past_the_cases = True
        return case

    def has_looked_up_blindly(self) -> bool:
        return self._lookups.get(_stack(), Lookup()).is_blind

    def restore_caches(self) -> None:
        if self._links.lookups.restore_caches():
            self.signs.note_write()  # which may be state

    def take_number(self, number: torch.Tensor, is_from_data: bool) -> tuple[torch.Tensor, Callable[[Condition], None]]:
        """Python takes a number out of a tensor.

        Gives the tensor to read, which a trial may have changed, and a function that keeps the condition for its guard.
        """
        stack = _stack()
        lookup = self._lookups.pop(stack, Lookup())
        # The keys that a lookup by hash has not asked about are those of caches.
        if not self.is_trial and not lookup.is_by_hash and stack.lines not in self.numbers_named:
            self.numbers_named[stack.lines] = reach.numbers_named(_models_frames())
        usual = lookup.unlike_any_key(number)
        taken = usual
        change = self.plan.changes.get(stack.lines)
        if change:
            taken = lookup.unlike_any_key(change(number).to(number.dtype))
            self.has_changed_a_number |= not torch.equal(taken, usual)

        def keep(condition: Condition) -> None:
            key = self._new_key()
            kind = None
            if torch.jit.is_tracing() and stack.is_before_a_for:
                kind = condition.read()
            looped_axes = kind.axes if isinstance(kind, OnSizes) else ()
            self.lost_numbers[key] = LostNumber(stack, is_from_data, number, looped_axes, lookup)
            condition.keep(key)

        return taken, keep

    def linked_elements(self, tensor: torch.Tensor, kind: type) -> object:
        if not array_calls.can_link(tensor, kind):
            return None
        self.link_builtins("arrays", *BUILTINS)
        if not self._links.has_arrays:
            return None
        self._links.has_disguised_a_tensor = True
        return array_calls.elements_of(tensor, kind, self._give_up_arrays, self.link_builtins)

    def _new_key(self) -> int:
        """For a condition that is no question."""
        return -1 - len(self.lost_numbers) - len(self.assumptions)

    def assume(self, assumption: Assumption) -> None:
        """Note what the graph takes for granted, with sizes that break it, unless no input can."""
        kind = None
        if not self.is_trial:
            kind = assumption.condition.read()
        if kind is None or kind.identity in self._assumed:
            return
        assumed = Assumed(assumption, is_on_sizes=False, test=_test_of(kind))
        if isinstance(kind, OnSizes):
            if assumption.keeps_a_one:  # `forward` has returned, and this path may be the one for that size
                self._skip_unasked()
            self._read_planned()
            other = self._axes.find_on_both_sides(Answer(kind, False), self._size_answers, self.plan.sizes)
            if not other.is_reachable and assumption.questions_before is not None:
                # After `side = isqrt(n)`, a check that `side**2 == n` only seems to leave no other size.
                earlier = answers_on_sizes(self.questions[: assumption.questions_before])
                other = self._axes.find_on_both_sides(Answer(kind, False), earlier, self.plan.sizes)
            if not other.is_reachable:
                return
            assumed = dataclasses.replace(assumed, is_on_sizes=True, other_sizes=other.examples)
        self._assumed.add(kind.identity)
        key = self._new_key()
        self.assumptions[key] = assumed
        assumption.condition.keep(key)

    def count_questions(self) -> int:
        return len(self.questions)

    def kept_ones(self) -> list[Assumed]:
        """The assumptions that are made only because some size is 1 in this run."""
        return [each for each in self.assumptions.values() if each.assumption.keeps_a_one]

    def note_unknown_number(self) -> None:
        self.has_an_unknown_number |= self.has_followed_the_plan

    def note_loops(self, loops: RolledLoops) -> None:
        self.loops = loops

    def on_fix(self, operator: str, reason: str, where: str) -> None:
        self.fixes.append((operator, reason, where))

    def ask(self, condition: Condition, is_an_operators: bool = False) -> bool:
        """Answer a truth value that Python wants: by the plan while that lasts, and then as the example would."""
        stack = _stack()
        self._skip_unasked(until=stack)
        number = len(self.questions)
        if self.has_followed_the_plan:
            question = dataclasses.replace(self._new(condition, stack), is_an_operators=is_an_operators)
        else:
            question = self._planned(condition, number, stack)
        self.questions.append(question)
        if question.is_open:
            condition.keep(number)
            if stack in self.plan.favoured_answers:
                self.switch_log.note_a_switch(_models_frames())
        return question.answer

    @property
    def is_past_a_switch(self) -> bool:
        return self.switch_log.switches_met > 0

    def note_a_constant(self, recipe: Hashable) -> None:
        self.switch_log.note_a_constant(_stack(), recipe)

    def _skip_unasked(self, until: Stack | None = None) -> None:
        """A slice may make a size of 1 a plain number. Python then gives itself the planned answers about it."""
        if self.plan.forces_sizes:
            return
        for question in self.plan.questions[len(self.questions) :]:
            if until and until.lines == question.stack.lines:
                return
            if question.on_sizes is None or any(self.plan.sizes[name] != 1 for name in question.on_sizes.axes):
                return
            self.questions.append(question)
            if question.is_open:
                self._size_answers.append(Answer(question.on_sizes, question.answer))

    def _planned(self, condition: Condition, number: int, stack: Stack) -> Question:
        question = self.plan.questions[number]
        if question.stack.lines != stack.lines or self._contradicts(condition, question):
            self.has_strayed = True
            raise Abandoned(STRAYS)
        if number in self.plan.compared_questions and self._is_another_condition(condition, question):
            self.changed_questions.add(number)
        if question.is_open:
            self._unread.append((condition, question.answer))
        elif self.plan.changes and question.is_on_constants:  # which may be made of the changed numbers
            answer = condition.answer_for_example()
            if answer is not None:
                return dataclasses.replace(question, answer=answer)
        return question

    def _contradicts(self, condition: Condition, question: Question) -> bool:
        """The sizes were chosen to give the planned answers. So this is another question, on the same line."""
        if self.plan.forces_sizes or self.is_trial or not question.is_on_sizes:
            return False
        return condition.answer_for_example() == (not question.answer)

    def _is_another_condition(self, condition: Condition, question: Question) -> bool:
        kind = condition.read()
        if kind is not None:
            return _test_of(kind) != question.test and not _have_one_origin(kind, question.on_sizes)
        # torch.export may have made a size of 1 static.
        return question.on_sizes is None or all(self.plan.sizes[name] != 1 for name in question.on_sizes.axes)

    def _read_planned(self) -> None:
        for condition, answer in self._unread:
            kind = condition.read()
            if kind:
                self._answers[kind.identity] = answer
            if isinstance(kind, OnSizes):
                self._size_answers.append(Answer(kind, answer))
        self._unread.clear()

    def _new(self, condition: Condition, stack: Stack) -> Question:
        """A question beyond the plan. It is open if its answer can vary, and does not follow from earlier ones."""
        if self._example and len(self.questions) > len(self._example.questions) + _MOST_EXTRA_QUESTIONS:
            raise Abandoned("a loop on that side does not end for the example")
        self._read_planned()
        kind = condition.read()
        # A switch stays one where another's answer has made it repeat an earlier question.
        if kind is not None and kind.identity in self._answers and stack not in self.plan.favoured_answers:
            if isinstance(kind, OnData):
                return Question(stack, self._answers[kind.identity], is_on_data=True)
            return Question(stack, self._answers[kind.identity], on_sizes=kind)
        answer = condition.answer_for_example()
        if kind is None and answer is not None:
            return Question(stack, answer)
        if answer is None:
            answer = self._guess(stack)

        if isinstance(kind, OnSizes):
            question = self._on_sizes(stack, Answer(kind, answer))
        else:
            answer = self.plan.favoured_answers.get(stack, answer)
            question = Question(stack, answer, is_open=True, is_on_data=True)
        if question.is_open:
            question = dataclasses.replace(question, answer=next(self._later_answers.get(stack, iter(())), answer))
        if kind is not None:
            self._answers[kind.identity] = question.answer
            question = dataclasses.replace(question, test=_test_of(kind))
        return question

    def _on_sizes(self, stack: Stack, answer: Answer) -> Question:
        other = self._axes.find(Answer(answer.condition, not answer.value), self._size_answers, self.plan.sizes)
        if other.is_reachable:
            self._size_answers.append(answer)
        return Question(stack, answer.value, other.is_reachable, on_sizes=answer.condition, other_sizes=other.examples)

    def _guess(self, stack: Stack) -> bool:
        """Any answer gives a right path. One that ends a loop gives it sooner."""
        self._guesses[stack] += 1
        earlier = self._example.questions if self._example else []
        last = next((question for question in reversed(earlier) if question.stack == stack), None)
        if last:
            return last.answer
        return self._guesses[stack] % _MOST_GUESSED_ROUNDS == 0


def _test_of(kind: OnData | OnSizes) -> Hashable:
    """An exporter may name the axes otherwise in another run."""
    if isinstance(kind, OnSizes):
        return kind.identity, frozenset(kind.axes)
    return kind.identity


def _have_one_origin(kind: OnData | OnSizes, planned: OnSizes | None) -> bool:
    if not isinstance(kind, OnSizes) or planned is None:
        return False
    return kind.origin is not None and kind.origin == planned.origin


def _stack() -> Stack:
    return current_stack(Run.call.__code__)


def _models_frames() -> list[FrameType]:
    return models_frames(Run.call.__code__)
