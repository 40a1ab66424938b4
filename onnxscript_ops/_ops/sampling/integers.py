"""randint, randint_like, random_ and randperm."""

from __future__ import annotations

from typing import Any

import torch

from ..._core import guards
from ..._core.builder import Builder
from ..._core.registry import always, samples
from ..._core.value import Int, Ints, Value
from . import primitives
from .dtypes import draw_dtype, significant_bits

_FAULT = always("stock scales one float32 draw, which loses low bits, negative bounds and the dtype")
_WIDEST = 2**63
# Drawing this many bits more than the range needs keeps the bias under 2^-22.
_SPARE_BITS = 23
_DIGIT_BITS = 15  # the widest digit that stays finite if a tool converts the file to float16
_BASE = 2**_DIGIT_BITS
_FEWEST_DIGITS = 2
_SPANS_OF_MORE_DIGITS = [2**bits for bits in range(_FEWEST_DIGITS * _DIGIT_BITS - _SPARE_BITS, 63, _DIGIT_BITS)]


@samples("randint", "randint.generator", "randint.low", "randint.low_generator", fault=_FAULT)
def randint(b: Builder, high: Int, size: Ints, low: Int = 0, dtype: torch.dtype | None = None) -> Value:
    return _between(b, primitives.template_of_size(b, size), low, high, dtype or torch.int64)


@samples(
    "randint_like",
    "randint_like.generator",
    "randint_like.low_dtype",
    "randint_like.low_generator_dtype",
    "randint_like.Tensor",
    "randint_like.Tensor_generator",
    fault=_FAULT,
)
def randint_like(b: Builder, self: Value, high: Int, low: Int = 0, dtype: torch.dtype | None = None) -> Value:
    return _between(b, primitives.template_like(b, self), low, high, draw_dtype(b, dtype, self))


@samples("random", "random.to", "random.from", "random_", "random_.to", "random_.from", fault=_FAULT)
def random(b: Builder, self: Value, from_: Int = 0, to: Int | None = None) -> Value:
    dtype = draw_dtype(b, None, self)
    end = _largest_exact(dtype) + 1 if to is None else to
    return _between(b, primitives.template_like(b, self), from_, end, dtype)


@samples("randperm", "randperm.generator", fault=always("stock has no sound permutation"))
def randperm(b: Builder, n: Int, dtype: torch.dtype | None = None) -> Value:
    keys = primitives.wide_uniform(b, primitives.template_of_size(b, [n]))
    return b.cast(b.top_indices(keys, n), dtype or torch.int64)


def _largest_exact(dtype: torch.dtype) -> int:
    if dtype == torch.bool:
        return 1
    if dtype.is_floating_point:
        return 2 ** significant_bits(dtype)
    return torch.iinfo(dtype).max


def _between(b: Builder, template: Value, low: Int, high: Int, dtype: torch.dtype) -> Value:
    low, high = (b.cast(bound, torch.int64) if isinstance(bound, Value) else bound for bound in (low, high))
    if isinstance(low, Value) and high == _WIDEST:
        raise b.refuse("its lower bound is computed and its upper bound is left open", "Pass an upper bound")
    span = high - low
    if isinstance(span, Value):  # eager rejects an empty range, and the file gives its lower bound
        span = b.maximum(span, 1)
    return b.cast(_below(b, template, span) + _within_the_targets_reach(b, low, high), dtype)


def _within_the_targets_reach(b: Builder, low: Int, high: Int) -> Int:
    """`low`, tied to a guard if the bounds are computed."""
    runtime = b.export.settings.runtime
    if runtime is None or runtime.exact_integer_bits >= 63:
        return low
    limit = 2**runtime.exact_integer_bits
    for bound in (low, high):
        if not isinstance(bound, Value) and abs(bound) > limit:
            b.refuse_if_strict(
                f"{runtime.name} is exact only up to 2**{runtime.exact_integer_bits}, and this range reaches {bound}",
                "Narrow the bounds, or pass the integers in as an input",
            )
        elif isinstance(bound, Value) and b.export.settings.strict:
            is_beyond = b.op("Abs", bound) > limit
            low = low + guards.guard(b, guards.all_clear(b), is_beyond, False, guards.message(b.place()))
    return low


def _below(b: Builder, template: Value, span: Int) -> Value:
    """floor(span * 0.d1 d2 ...) for random digits, by long multiplication.

    Unlike a remainder, this hangs on the leading bits of the draws, which float16 keeps.
    """
    if not isinstance(span, Value) and span > _WIDEST:
        raise b.refuse(f"its range holds {span} integers, and the widest is 2**63", "Narrow the bounds")
    # The count hangs on the span alone, known at export or not, so that a file and its replay draw alike.
    count: Any = _FEWEST_DIGITS + sum(b.cast_operand(span > limit, torch.int64) for limit in _SPANS_OF_MORE_DIGITS)
    shares = primitives.stacked_uniform(b, count, template)
    # In two steps, since one converter caps constants at 10,000. And float16 can round a share up to 1.
    digits = b.minimum(b.cast(shares * 256.0 * (_BASE / 256), torch.int64), _BASE - 1)
    upper = span // _BASE
    lower = span % _BASE
    carry: Any = 0
    if isinstance(count, Value):
        places = _FEWEST_DIGITS + len(_SPANS_OF_MORE_DIGITS)
    else:
        places = count
    for place in reversed(range(places)):
        digit = b.gather(digits, b.minimum(count - 1, place))
        if isinstance(count, Value):
            digit = digit * b.cast(count > place, torch.int64)
        if upper == 0:
            carry = _leading_digit(b, digit, lower, carry)
        else:  # in two parts, so that no product exceeds the span
            carry = digit * upper + carry // _BASE + _leading_digit(b, digit, lower, carry % _BASE)
    return carry


def _leading_digit(b: Builder, digit: Value, factor: Int, carry: Int) -> Value:
    """(digit * factor + carry) // _BASE, for three numbers below _BASE."""
    runtime = b.export.settings.runtime
    if runtime is None or runtime.exact_integer_bits >= 2 * _DIGIT_BITS:
        return (digit * factor + carry) // _BASE
    return (digit * (factor // 256) + (digit * (factor % 256) + carry) // 256) // (_BASE // 256)
