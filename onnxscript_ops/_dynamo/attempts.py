"""Exporting again after a failure, each time with one more departure from what PyTorch does."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TypeVar

from .._core.errors import UnsupportedError, root_cause
from .._core.rolling import CannotRoll, Rolling
from . import private_torch
from .capture.habits import Habits, Narrowing

_Program = TypeVar("_Program")


def first_that_works(attempt: Callable[[Habits], _Program]) -> tuple[_Program, Habits]:
    """Only if all else fails may the exporter make a dynamic axis static, as it would without us."""
    narrowing = Narrowing()
    try:
        return _rolled_or_not(attempt, narrowing)
    except Exception:
        if not narrowing.is_wanted:
            raise
    return _rolled_or_not(attempt, Narrowing(is_allowed=True))


def _rolled_or_not(attempt: Callable[[Habits], _Program], narrowing: Narrowing) -> tuple[_Program, Habits]:
    """If the export fails with its Python loops as ONNX Loops, it starts again without."""
    habits = Habits(Rolling(), narrowing)
    try:
        return _whole_or_split(attempt, habits), habits
    except CannotRoll as error:
        obstacle = str(error)
    except Exception:
        if not habits.rolling.is_tried:
            raise
        obstacle = ""
    habits = Habits(Rolling(is_allowed=False, obstacle=obstacle), narrowing)
    return _whole_or_split(attempt, habits), habits


def _whole_or_split(attempt: Callable[[Habits], _Program], habits: Habits) -> _Program:
    """If it fails with complex tensors, it starts again with their real and imaginary parts."""
    try:
        return _linked_or_guarded(attempt, habits)
    except Exception as error:
        if not habits.has_complex_numbers or isinstance(error, CannotRoll):
            raise
        habits.splits_complex_numbers = True
        with contextlib.suppress(Exception):  # the first error is about the calls that the user has made
            return _linked_or_guarded(attempt, habits)
        raise


def _linked_or_guarded(attempt: Callable[[Habits], _Program], first: Habits) -> _Program:
    """Only if it fails otherwise does each number that Python takes get a guard."""
    try:
        return attempt(first)
    except Exception as error:
        if not first.lost_number_at or isinstance(error, UnsupportedError):
            raise
    second = Habits(
        first.rolling,
        first.narrowing,
        guards_every_number=True,
        returns_objects=first.returns_objects,
        splits_complex_numbers=first.splits_complex_numbers,
    )
    try:
        return attempt(second)
    except Exception as error:
        first.has_complex_numbers |= second.has_complex_numbers
        if not second.lost_number_at or not private_torch.is_about_data(root_cause(error)):
            raise
        raise UnsupportedError(
            f"The model cannot be exported: in {second.lost_number_at}, Python needs a number that comes from the "
            "input's values, which torch.export cannot give. Loop over every case and choose with `if` or "
            "torch.where, or use dynamo=False."
        ) from error
