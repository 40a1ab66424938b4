"""Users' formulas in an eager run, where the real operator cannot run."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from .._core.generators import RandomState
from . import interception
from .formula import Call
from .registry import users_formulas


def where_operators_fail() -> contextlib.AbstractContextManager[None]:
    return _using_formulas(_real_or_formula)


def where_operators_fail_or_draw() -> contextlib.AbstractContextManager[None]:
    """For a replay, which cannot reach the draws inside a library's kernel."""
    return _using_formulas(_real_unless_it_draws)


def _using_formulas(choose: Callable[[Call, Callable[[Call], Any]], Any]) -> contextlib.AbstractContextManager[None]:
    formulas = users_formulas()
    return interception.intercepting(formulas, lambda call: choose(call, formulas[call.target]))


def _real_or_formula(call: Call, formula: Callable[[Call], Any]) -> Any:
    with contextlib.suppress(Exception):
        return call.run()
    return formula(call)


def _real_unless_it_draws(call: Call, formula: Callable[[Call], Any]) -> Any:
    """An operator that draws is undone and run as its formula, whose draws are those of the file."""
    before = RandomState()
    untouched = call.on_copies()
    result = _real_or_formula(call, formula)
    if not before.has_moved():
        return result
    before.restore()
    call.restore_from(untouched)
    return formula(call)
