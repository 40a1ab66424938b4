"""Short formulas for the sizes of a model that pads as TensorFlow's "same" does.

    padding = max((math.ceil(n / stride) - 1) * stride + kernel - n, 0)

torch's formula for the padded size names `n` three times, so each such layer triples the time of an export. With the
ceiling written as `(n + stride - 1) // stride`, the winner of the `max` is plain to see, and the other two cancel.
The exporter computes sizes by these formulas, so a model with few such layers keeps torch's.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

from ..._core.patching import Patches
from .. import private_torch
from ..private_torch import Expression
from .habits import Habits

_MOST_CEILINGS = 3  # in one formula


class FormulasGrow(BaseException):
    """The capture must start again, with short formulas from its first layer on."""


@contextlib.contextmanager
def noticing(habits: Habits) -> Iterator[None]:
    """Around a capture."""

    def ceiling(original: Callable[[Any], Any], number: Any) -> Any:
        result = original(number)
        if not habits.shortens_formulas and private_torch.count_ceilings(result) > _MOST_CEILINGS:
            raise FormulasGrow
        return result

    patches = Patches()
    patches.hook(private_torch.CEILING, ceiling)
    try:
        yield
    finally:
        patches.undo()


@contextlib.contextmanager
def shortening(habits: Habits) -> Iterator[None]:
    """Around a whole export, since decomposition works each size out again."""

    def shortened(rewrite: Callable[[Expression], Expression], original: Callable[..., Any], *numbers: Any) -> Any:
        result = original(*numbers)
        if habits.shortens_formulas and result.pytype is int:
            private_torch.rewrite_formula(result, rewrite)
        return result

    patches = Patches()
    patches.hook(private_torch.CEILING, functools.partial(shortened, _without_the_ceiling))
    patches.hook(private_torch.MAXIMUM, functools.partial(shortened, _without_the_maximum))
    try:
        yield
    finally:
        patches.undo()


def _without_the_ceiling(formula: Expression) -> Expression:
    if private_torch.function_of(formula) != "CeilToInt":
        return formula
    exact = _as_a_fraction(formula.args[0])
    if exact is None:
        return formula
    numerator, denominator = exact.as_numer_denom()
    return private_torch.floor_division(numerator + denominator - 1, denominator)


def _as_a_fraction(formula: Expression) -> Expression | None:
    """For one quotient of whole numbers, plus a whole constant. No rounding of that crosses a whole number."""
    constant, quotient = formula.as_coeff_Add()
    if private_torch.function_of(quotient) not in ("IntTrueDiv", "FloatTrueDiv"):
        return None
    dividend, divisor = quotient.args
    if private_torch.function_of(dividend) == "ToFloat":
        (dividend,) = dividend.args
    if not dividend.is_integer or not _is_whole(constant) or not _is_whole(divisor) or divisor <= 0:
        return None
    return dividend / int(divisor) + int(constant)


def _is_whole(formula: Expression) -> bool:
    return formula.is_Number and float(formula).is_integer()


def _without_the_maximum(formula: Expression) -> Expression:
    if private_torch.function_of(formula) != "Max" or len(formula.args) != 2:
        return formula
    first, second = formula.args
    if _is_never_negative(first - second):
        return first
    if _is_never_negative(second - first):
        return second
    return formula


def _is_never_negative(difference: Expression) -> bool:
    """By the worst remainders, if nothing but those is left of a whole number."""
    largest: dict[Expression, int] = {}
    terms = _with_remainders(difference, largest).expand(deep=False).as_coefficients_dict()
    lowest = terms.pop(1, 0)
    for remainder, factor in terms.items():
        if remainder not in largest:
            return False
        lowest += min(factor, 0) * largest[remainder]
    return math.ceil(lowest) >= 0


def _with_remainders(formula: Expression, largest: dict[Expression, int]) -> Expression:
    """Each `n // k` as `(n - remainder) / k`. Notes the largest value of each remainder."""
    import sympy  # slow to import

    if formula.is_Add or formula.is_Mul:
        return formula.func(*(_with_remainders(each, largest) for each in formula.args))
    if private_torch.function_of(formula) != "FloorDiv":
        return formula
    dividend, divisor = formula.args
    if not divisor.is_Integer or divisor <= 0:
        return formula
    remainder = sympy.Dummy()
    largest[remainder] = int(divisor) - 1
    return (_with_remainders(dividend, largest) - remainder) / divisor
