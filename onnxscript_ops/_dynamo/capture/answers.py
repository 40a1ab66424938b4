"""Giving Python the truth values that it asks of tensors and sizes, during one run under torch.export."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from types import FrameType
from typing import Protocol

import torch

from ..._core import aten
from ..._core.export import Export
from ..._core.flags import Place
from ..._core.locations import is_the_users, users_line
from ..._core.questions import KeyForm, Run
from ..._objects import structure
from .. import private_torch
from ..loops.roller import ExportedRoller
from . import callers, selections
from .conditions import ExportedCondition, SettledComparison, Surroundings
from .habits import Habits
from .numbers import FIXED, Numbers


class LearnsOfAFlag(BaseException):
    """The next capture gives the model a real bool for it."""


class Watched(Surroundings, Protocol):
    loops: ExportedRoller
    numbers: Numbers

    @property
    def is_in_forward(self) -> bool: ...

    @property
    def is_watching(self) -> bool: ...


class Answers:
    def __init__(self, watched: Watched, run: Run, export: Export, habits: Habits) -> None:
        self._watched = watched
        self._run = run
        self._export = export
        self._habits = habits
        self.kept: list[ExportedCondition | SettledComparison] = []
        self.comparisons: list[Place] = []  # the model's own, that have given a symbolic truth
        self._answers_on_sizes: list[tuple[object, bool]] = []
        self._passed: list[torch.SymBool] = []  # to the torch function that is being called

    def start_again(self) -> None:
        self.kept = []
        self._answers_on_sizes = []
        self._habits.flags.start_a_run()

    def compare(self, name: str, original: Callable[..., object], left: torch.SymInt, right: object) -> object:
        """Around a comparison of sizes. torch settles some by assuming that no size is 0 or 1, so we ask those."""
        truth = original(left, right)
        if not self._watched.is_in_forward:
            return truth
        frame = callers.asking_frame()
        if not is_the_users(frame.f_code.co_filename):
            return truth
        if not private_torch.is_settled(truth):
            return self.as_a_flag(truth, frame)
        if truth is NotImplemented or not isinstance(right, (int, torch.SymInt)):
            return truth
        if isinstance(truth, bool):
            answer = truth
        else:
            answer = private_torch.example_truth(truth)
        sides = [left, right]
        condition = SettledComparison(name, sides, answer, self._watched.axes)  # type: ignore[arg-type]
        if not condition.can_vary or not self._watched.is_watching:
            return truth
        answer = self._answer(condition)
        self.note(condition)
        return answer

    def make_a_flag(self, original: Callable[..., object], left: object, right: object) -> object:
        """Around a comparison of floats, and `&` or `|` of truths."""
        return self.as_a_flag(original(left, right), callers.asking_frame())

    def as_a_flag(self, result: object, frame: FrameType) -> object:
        """What `frame` gets for a result that may be a symbolic truth."""
        if type(result) is not torch.SymBool or not is_the_users(frame.f_code.co_filename):
            return result
        if not self._watched.is_watching:
            return result
        self.comparisons.append((frame.f_code, frame.f_lasti))
        if self._habits.flags.must_be_a_bool(result, frame):
            return self.ask(result)
        return result

    def overhear_a_use(self, original: Callable[[object, str], object], truth: torch.SymBool, name: str) -> object:
        """Around each attribute of a symbolic truth. Whatever computes with one reads its node."""
        if name == "node":
            self._habits.flags.note_an_operand(truth)
        return original(truth, name)

    def after_forward(self, results: object) -> None:
        returned = (each.item for each in structure.leaves(results))
        if not self._run.is_trial and self._habits.flags.learn_from_the_run(returned):
            raise LearnsOfAFlag

    def note(self, condition: ExportedCondition | SettledComparison) -> None:
        if condition.number is not None:
            self.kept.append(condition)
            # The exporter's strict capture notes a condition on sizes, which then gets a guard. A trace would not.
            if not condition.is_on_sizes or private_torch.can_fall_back_on_a_trace():
                self._export.open_question = self._export.open_question or users_line()

    def symbolic_truth(self, original: Callable[..., bool], truth: torch.SymBool) -> bool:
        """Around `bool` of a symbolic condition, which is a question if the model itself asks."""
        if not self._watched.is_watching:
            return original(truth)
        frame = callers.asking_frame()
        self._habits.flags.note_a_question(truth, frame)
        if private_torch.is_settled(truth):
            return original(truth)
        asker = frame.f_code
        if is_the_users(asker.co_filename):
            return self.ask(truth)
        if aten.is_from_the_data(truth):
            if callers.is_a_layer(asker.co_filename):  # as a loss does about the counts of two selections
                return self.ask(truth, is_an_operators=True)
        elif private_torch.does_pythons_arithmetic(asker) and is_the_users(callers.file_behind_the_asker()):
            return self.ask(truth)
        return original(truth)  # torch's own layers compare other sizes only to check them

    def truth_as_a_number(self, original: Callable[..., int], truth: torch.SymBool) -> int:
        """Around `int` of a symbolic condition, which torch also takes for `n // 2 + (n % 2 > 0)`."""
        is_open = self._watched.is_watching and not private_torch.is_settled(truth)
        if is_open and is_the_users(callers.taking_code().co_filename):
            return int(self.ask(truth))
        return original(truth)

    def spell(self, original: Callable[[torch.SymInt], str], number: torch.SymInt) -> str:
        """Around the text of a size. That is a symbol's name, which no table has among its keys."""
        if not self._watched.is_watching or not is_the_users(callers.spelling_file()):
            return original(number)
        key = self._run.look_up(lambda each: self.ask(number == each), KeyForm.TEXT)
        return original(number) if key is None else str(key)

    def before_a_call(self, arguments: Iterable[object]) -> None:
        self._passed = [each for each in arguments if type(each) is torch.SymBool]

    def for_a_flag(self, number: object) -> bool | None:
        """The answer if torch wants the value of a condition that the model has passed, as in `is_causal=n > 1`."""
        truth = next((each for each in self._passed if each.node is number), None)
        if truth is None or not self._watched.is_watching or private_torch.is_settled(truth):
            return None
        passed = self._passed
        self._passed = []  # since `ask` may tell torch the answer
        answer = self.ask(truth)
        self._passed = passed
        return answer

    def ask(self, truth: object, is_an_operators: bool = False) -> bool:
        """Have the run answer a truth value, and keep to that answer when it comes again."""
        if not isinstance(truth, (torch.Tensor, torch.SymBool)):
            return bool(truth)
        known = self._earlier_answer(truth)
        if known is not None:
            return known
        if self._watched.loops.is_in_a_body:
            return self._watched.loops.truth_in_a_body(truth)
        settled = self._settled_by_equal_counts(truth)
        if settled is not None:
            return settled
        condition = ExportedCondition(truth, self._watched)
        answer = self._answer(condition, is_an_operators)
        if condition.is_on_sizes and condition.number is not None:
            self._answers_on_sizes.append((truth, answer))
        self.note(condition)
        if condition.is_fixed:
            self._run.on_fix("aten::item", FIXED, users_line())
        if isinstance(truth, torch.SymBool):
            self._tell(truth, answer, condition)
        return answer

    def _answer(self, condition: ExportedCondition | SettledComparison, is_an_operators: bool = False) -> bool:
        if self._watched.loops.is_in_a_body:
            return self._watched.loops.answer_in_a_body(condition.expression)
        answer = self._run.ask(condition, is_an_operators)
        if condition.is_on_sizes:
            self._watched.loops.note_answer(condition.expression, answer)
        return answer

    def _earlier_answer(self, truth: torch.Tensor | torch.SymBool) -> bool | None:
        """torch.export may have found since that two axes are equal, and then the same question has another name."""
        if not isinstance(truth, torch.SymBool):
            return None
        expression = private_torch.expression_of(truth)
        answers = (answer for each, answer in self._answers_on_sizes if private_torch.expression_of(each) == expression)
        return next(answers, None)

    def _settled_by_equal_counts(self, truth: torch.Tensor | torch.SymBool) -> bool | None:
        if not isinstance(truth, torch.SymBool):
            return None
        answer = selections.settled_by_equal_counts(truth, self._watched.graph)
        if answer is not None:
            private_torch.assume_value(truth.node, answer)
        return answer

    def _tell(self, truth: torch.SymBool, answer: bool, condition: ExportedCondition) -> None:
        """What torch.export is told, it assumes for the work before the branch too, and for the whole file."""
        if condition.is_on_sizes:
            if self._run.meets_only_checks or not any(each.is_on_sizes for each in self.kept):
                private_torch.guard_truth(truth)
        elif private_torch.is_equality(condition.expression, answer):
            self._watched.numbers.untold.append((truth, answer))
        elif condition.is_fixed or all(symbol.is_integer for symbol in private_torch.symbols_in(truth)):
            self._watched.numbers.tell(truth, answer)  # a whole number may be a size
