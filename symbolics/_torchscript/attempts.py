"""Trying an export again, in another way, where the exporter's own way fails.

Its own way comes first, so that every file that it gets right stays as it is. In both functions, `new` makes a blank
attempt, and `run` calls the exporter for one.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from onnxscript_ops._interface import (
    TORCHSCRIPT_EXPORTER,
    CannotRoll,
    Rolling,
    UnsupportedError,
    add_note,
    explain,
    runs_eagerly,
)

from .attempt import Attempt, Unsound
from .script.evaluation import CannotEvaluate
from .trace.fallbacks import Fallbacks, SizesAs, TraceAgain
from .trace.ways import Mistraced, TracedCall, UsersCall, Way

RunAttempt = Callable[[Attempt], object]
NewAttempt = Callable[[], Attempt]


class _Failure(NamedTuple):
    attempt: Attempt
    error: Exception


def export_script(run: RunAttempt, new: NewAttempt, evaluates_first: bool) -> object:
    """A script goes through the exporter as it is, or evaluated. See `script/evaluation`."""
    attempts = [
        dataclasses.replace(new(), evaluates=evaluates_first, must_be_sound=True),
        dataclasses.replace(new(), evaluates=not evaluates_first),
    ]
    failures = []
    for attempt in attempts:
        try:
            with _heard_on_success(attempt):
                return run(attempt)
        except Exception as error:
            failures.append(_Failure(attempt, error))

    if isinstance(failures[0].error, Unsound):
        # Nothing better is to be had. The first attempt's file is written after all, with its warning.
        last = dataclasses.replace(new(), evaluates=evaluates_first)
        try:
            return run(last)
        finally:
            last.announce()
    failure = _most_useful(failures)
    failure.attempt.announce()
    raise failure.error


def _most_useful(failures: Sequence[_Failure]) -> _Failure:
    """Evaluation gets further, so its complaint is the one to act on; unless the script cannot be evaluated."""
    as_it_is, evaluated = sorted(failures, key=lambda failure: failure.attempt.evaluates)
    if not isinstance(evaluated.error, CannotEvaluate):
        return evaluated
    note = f"symbolics: the script cannot be simplified, since {evaluated.error}. Try tracing the model."
    add_note(as_it_is.error, note)
    return as_it_is


@contextlib.contextmanager
def _heard_on_success(attempt: Attempt) -> Iterator[None]:
    """The fixes and the warnings of an attempt that fails would only confuse."""
    with warnings.catch_warnings(record=True) as caught:
        yield
    attempt.announce()
    for each in caught:
        warnings.showwarning(each.message, each.category, each.filename, each.lineno)


class _Plan(NamedTuple):
    """How one attempt at a trace calls the model."""

    way: Way
    returns_objects: bool = False


def export_trace(run: RunAttempt, new: NewAttempt, call: UsersCall | None) -> object:
    """A model that fails because its sizes are tensors gets them as numbers.

    `call` is None where only the exporter's own way to call is open.
    """
    attempt_with = functools.partial(_rolled_or_not, run, new, call)
    outcome = attempt_with(SizesAs.TENSORS_IF_RIGHT)
    if isinstance(outcome, _Failure) and outcome.attempt.fallbacks.has_given_sizes and _may_be_about_sizes(*outcome):
        with_numbers = attempt_with(SizesAs.NUMBERS)
        if not isinstance(with_numbers, _Failure) or not with_numbers.attempt.is_tracing:  # it has got further
            outcome = with_numbers
    if isinstance(outcome, _Failure) and isinstance(outcome.error, Mistraced):
        outcome.attempt.export.refuse_if_strict(
            f"The model cannot be exported: {outcome.attempt.fallbacks.tests_types_at} may test the type of a size, "
            "which in a trace is a tensor, and the trace may then give other results than the model. Use dynamo=True."
        )
        outcome = attempt_with(SizesAs.TENSORS)
    if isinstance(outcome, _Failure):
        _give_up(*outcome)
        raise outcome.error
    return outcome


def _may_be_about_sizes(attempt: Attempt, error: Exception) -> bool:
    return attempt.is_tracing and not _is_about_the_model(attempt, error)


def _rolled_or_not(run: RunAttempt, new: NewAttempt, call: UsersCall | None, sizes: SizesAs) -> object | _Failure:
    """If the export fails with its Python loops as ONNX Loops, it starts again without."""
    fallbacks = Fallbacks(sizes=sizes)
    obstacle = ""
    try:
        outcome = _in_some_way(run, new, call, fallbacks)
    except CannotRoll as error:
        obstacle = str(error)
    else:
        if not isinstance(outcome, _Failure) or not fallbacks.rolling.is_tried:
            return outcome
    without_loops = Fallbacks(sizes=sizes, rolling=Rolling(is_allowed=False, obstacle=obstacle))
    return _in_some_way(run, new, call, without_loops)


def _in_some_way(run: RunAttempt, new: NewAttempt, call: UsersCall | None, fallbacks: Fallbacks) -> object | _Failure:
    """Each failure may add a plan to the list."""
    first_way = call.first_way() if call else Way.STOCKS
    plans = [_Plan(first_way)]
    while True:
        plan = plans.pop()
        attempt = _attempt_for(plan, dataclasses.replace(new(), fallbacks=fallbacks, users_call=call))
        try:
            results = run(attempt)
        except TraceAgain:  # `fallbacks` has learnt how
            plans.append(plan)
        except Exception as error:
            plans += _plans_after(plan, attempt, error)
            if not plans:
                return _Failure(attempt, error)
        else:
            attempt.announce()
            return results


def _attempt_for(plan: _Plan, attempt: Attempt) -> Attempt:
    attempt.export.returns_objects = plan.returns_objects
    attempt.export.loop_obstacle = attempt.fallbacks.rolling.obstacle
    if attempt.users_call and plan.way is not Way.STOCKS:
        attempt.call_as(TracedCall(attempt.users_call, plan.way, attempt.export, attempt))
    return attempt


def _plans_after(failed: _Plan, attempt: Attempt, error: Exception) -> list[_Plan]:
    """What to try next, given how this plan has failed."""
    call = attempt.users_call
    if call is None or _is_about_the_model(attempt, error):
        return []
    has_found_objects = attempt.export.returns_objects and not failed.returns_objects
    if has_found_objects:
        way = Way.AS_CALLED if failed.way is Way.STOCKS else failed.way
        return [_Plan(way, returns_objects=True)]
    next_way = call.way_after(failed.way, attempt.is_tracing)
    if next_way is None:
        return []
    return [failed._replace(way=next_way)]


def _is_about_the_model(attempt: Attempt, error: Exception) -> bool:
    """A refusal of ours, which no other way to call the model would change."""
    return attempt.is_tracing and isinstance(error, UnsupportedError)


def _give_up(attempt: Attempt, error: Exception) -> None:
    attempt.announce()
    call = attempt.users_call
    if call and _may_be_about_sizes(attempt, error):
        is_sound = functools.partial(runs_eagerly, call.model, call.args, call.kwargs, attempt.export, attempt)
        explain(error, TORCHSCRIPT_EXPORTER, is_sound)
