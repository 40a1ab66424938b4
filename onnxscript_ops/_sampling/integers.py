"""randint, randint_like, random_ and randperm."""

from __future__ import annotations

import torch

from .._builder import Builder
from .._table import always, lowers
from .._value import Int, Ints, Value
from . import primitives
from .dtypes import draw_dtype, significant_bits

_FAULT = always("stock scales one float32 draw, which loses low bits, negative bounds and the dtype")
_WIDEST = 2**63
# Drawing this many bits more than the range needs keeps the bias of a remainder under 2^-22.
_SPARE_BITS = 23
_DIRECT = 2 ** (63 - _SPARE_BITS)


@lowers("randint", "randint.generator", "randint.low", "randint.low_generator", fault=_FAULT)
def randint(b: Builder, high: Int, size: Ints, low: Int = 0, dtype: torch.dtype | None = None) -> Value:
    return _between(b, primitives.donor_of_size(b, size), low, high, dtype or torch.int64)


@lowers(
    "randint_like",
    "randint_like.generator",
    "randint_like.low_dtype",
    "randint_like.low_generator_dtype",
    "randint_like.Tensor",
    "randint_like.Tensor_generator",
    fault=_FAULT,
)
def randint_like(b: Builder, self: Value, high: Int, low: Int = 0, dtype: torch.dtype | None = None) -> Value:
    return _between(b, primitives.donor_like(b, self), low, high, draw_dtype(b, dtype, self))


@lowers("random", "random.to", "random.from", "random_", "random_.to", "random_.from", fault=_FAULT)
def random(b: Builder, self: Value, from_: Int = 0, to: Int | None = None) -> Value:
    dtype = draw_dtype(b, None, self)
    return _between(b, primitives.donor_like(b, self), from_, _largest_exact(dtype) + 1 if to is None else to, dtype)


@lowers("randperm", "randperm.generator", fault=always("stock has no sound permutation"))
def randperm(b: Builder, n: Int, dtype: torch.dtype | None = None) -> Value:
    keys = primitives.uniform(b, primitives.donor_of_size(b, [n]), torch.float64)
    return b.cast(b.top_indices(keys, n), dtype or torch.int64)


def _largest_exact(dtype: torch.dtype) -> int:
    if dtype == torch.bool:
        return 1
    return 2 ** significant_bits(dtype) if dtype.is_floating_point else torch.iinfo(dtype).max


def _between(b: Builder, donor: Value, low: Int, high: Int, dtype: torch.dtype) -> Value:
    low, high = (b.cast(bound, torch.int64) if isinstance(bound, Value) else bound for bound in (low, high))
    if isinstance(low, Value) and high == _WIDEST:
        raise b.refuse("its lower bound is computed and its upper bound is left open", "Pass an upper bound")
    return b.cast(_below(b, donor, high - low) + low, dtype)


def _below(b: Builder, donor: Value, span: Int) -> Value:
    if not isinstance(span, Value):
        if span > _WIDEST:
            raise b.refuse(f"its range holds {span} integers, and the widest is 2**63", "Narrow the bounds")
        if span & (span - 1) == 0 and span > 1:
            return primitives.bits(b, donor, span.bit_length() - 1)
        if span <= _DIRECT:
            return primitives.bits(b, donor, (span - 1).bit_length() + _SPARE_BITS) % span
    # Too wide for one remainder: pick one of at most 2^40 blocks, then a place in it.
    block = span // _DIRECT + 1
    start = primitives.bits(b, donor, 63) % ((span - 1) // block + 1) * block
    return (start + primitives.bits(b, donor, 2 * _SPARE_BITS + 2) % block) % span
