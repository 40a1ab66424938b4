"""Telling a user that a formula fails, or differs from its operator."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch

from .._core.errors import UnsupportedError, first_line
from .._core.generators import RandomState, keeping_the_random_state
from .._core.locations import is_the_users
from . import interception, private_torch
from .comparison import difference
from .formula import Call, Formula, UsersFormula
from .registry import users_formulas


class _Refused(BaseException):
    """Carries a refusal past the model's own handlers."""


@dataclass
class _Outcome:
    call: Call  # on copies, with what has been written to them
    result: object
    has_drawn: bool


@contextlib.contextmanager
def checking_formulas(model: torch.nn.Module, run_eagerly: Callable[[], object]) -> Iterator[set[Formula]]:
    """Around a capture, which adds the formulas that it uses to the set. `run_eagerly` calls the model."""
    used: set[Formula] = set()

    def check() -> None:
        if any(isinstance(each, UsersFormula) and each.check for each in used):
            _compare_in_a_run(model, run_eagerly)

    try:
        yield used
    except Exception as error:
        failure = failure_in_a_formula(error)
        if failure:
            raise failure from None
        check()  # a result of the wrong shape makes the model fail further on
        raise
    check()


def failure_in_a_formula(error: BaseException | None) -> UnsupportedError | None:
    """If the error, or its cause, has come out of a user's formula: one that names the line."""
    if error is None:
        return None
    frames = list(traceback.walk_tb(error.__traceback__))
    starts = [position for position, (frame, _) in enumerate(frames) if _is_a_formulas_start(frame)]
    if not starts:
        return failure_in_a_formula(error.__cause__)
    if isinstance(error, UnsupportedError):
        return error
    (start, _), *inside = frames[starts[-1] :]
    lines = [f"{frame.f_code.co_filename}:{line}" for frame, line in inside if is_the_users(frame.f_code.co_filename)]
    at = f" at {lines[0]}" if lines else ""
    cause = f"{type(error).__name__}: {first_line(error)}"
    return UnsupportedError(f"{start.f_locals['self'].describe()} fails{at}, with {cause}.")


def _is_a_formulas_start(frame: FrameType) -> bool:
    return frame.f_code is UsersFormula.compute.__code__


def _compare_in_a_run(model: torch.nn.Module, run_eagerly: Callable[[], object]) -> None:
    """A model that cannot run gives no evidence."""
    comparison = _Comparison()
    comparing = interception.intercepting(users_formulas(), comparison.run)
    try:
        with _leaving_no_trace(model), comparing, contextlib.suppress(Exception):
            run_eagerly()
    except _Refused as refused:
        raise refused.args[0] from None
    comparison.refuse_lost_writes()


class _Comparison:
    def __init__(self) -> None:
        self._formulas = users_formulas()
        self._views: list[tuple[UsersFormula, torch.Tensor, int]] = []  # for which a formula gives a copy

    def run(self, call: Call) -> Any:
        """Run a call eagerly, and compare the user's formula with the real operator where that can run."""
        formula = self._formulas[call.target]
        try:
            wanted = _outcome_of(Call.run, call)
        except Exception:
            return formula(call)
        if not formula.check:
            return call.run()
        got = _compared_outcome(formula, call, wanted)
        result = call.run()
        if call.is_viewed_by(result) and not got.call.is_viewed_by(got.result):
            views = [each for each in private_torch.leaves(result) if isinstance(each, torch.Tensor)]
            self._views += [(formula, each, private_torch.count_of_writes(each)) for each in views]
        return result

    def refuse_lost_writes(self) -> None:
        for formula, view, writes in self._views:
            if private_torch.count_of_writes(view) != writes:
                raise UnsupportedError(
                    f"{formula.describe()} gives a copy where the operator gives a view, and the model writes to that "
                    "memory later. Return a view of the argument."
                )


def _compared_outcome(formula: UsersFormula, call: Call, wanted: _Outcome) -> _Outcome:
    """What the formula gives. Refuses one that raises, or differs from `wanted`."""
    try:
        got = _outcome_of(formula, call)
    except Exception as error:
        raise _Refused(failure_in_a_formula(error) or error) from None
    complaint = _difference_between(got, wanted)
    if complaint:
        refusal = (
            f"{formula.describe()} differs from the operator on the example: {complaint}. Correct it, or register it "
            "with check=False if it is meant as an approximation."
        )
        raise _Refused(UnsupportedError(refusal))
    return got


def _difference_between(got: _Outcome, wanted: _Outcome) -> str:
    by_value = not got.has_drawn and not wanted.has_drawn
    complaint = difference(got.result, wanted.result, by_value)
    if complaint:
        return complaint
    complaint = difference(got.call.leaves(), wanted.call.leaves(), by_value)
    return complaint and f"in an argument that one of them writes to, {complaint}"


def _outcome_of(function: Callable[[Call], object], call: Call) -> _Outcome:
    copy = call.on_copies()
    before = RandomState()
    result = function(copy)
    has_generator = any(isinstance(each, torch.Generator) for each in copy.leaves())
    return _Outcome(copy, result, has_drawn=has_generator or before.has_moved())


@contextlib.contextmanager
def _leaving_no_trace(model: torch.nn.Module) -> Iterator[None]:
    """A batch norm in training mode would count this run."""
    saved = [(buffer, buffer.detach().clone()) for buffer in model.buffers()]
    try:
        with keeping_the_random_state(), torch.no_grad():
            yield
    finally:
        for buffer, values in saved:
            buffer.data.copy_(values)
