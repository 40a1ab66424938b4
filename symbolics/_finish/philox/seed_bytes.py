"""The eight bytes of an int64 seed, from the lowest, without bitwise operators."""

from __future__ import annotations

import torch

from onnxscript_ops._interface import Builder, Value, guards

_QUARTER = 2**16
_LARGEST_RECOVERED = 2.0**53
_TOO_LARGE = "symbolics guard: this runtime reads noise_seed only between -2^53 and 2^53"
_CLAMPED = "symbolics guard: this runtime reads noise_seed only between 0 and 255"


def bytes_of(b: Builder, seed: Value) -> Value:
    """As int32, of shape [8]."""
    runtime = b.export.settings.runtime
    quarters = _quarters_by_division(b, seed)
    if runtime is not None and runtime.narrows_int64:
        quarters = _quarters_despite_narrowing(b, seed, quarters)
    column = b.unsqueeze(quarters, [1])
    high = column // 256
    return b.reshape(b.concat([column - high * 256, high], 1), [-1])


def _stacked(b: Builder, quarters: list[Value]) -> Value:
    return b.concat([b.unsqueeze(b.cast(each, torch.int32), [0]) for each in quarters], 0)


def _quarters_by_division(b: Builder, seed: Value) -> Value:
    quarters = []
    rest = seed
    for _ in range(4):
        quarters.append(rest % _QUARTER)
        rest = (rest - quarters[-1]) // _QUARTER
    return _stacked(b, quarters)


def _quarters_despite_narrowing(b: Builder, seed: Value, by_division: Value) -> Value:
    """OpenVINO computes with the low 32 bits of an int64 input, in float32. Only a Cast sees all of it.

    Each rounded cast is made exact by the bits below it, which a narrower cast has given. That works up to 53 bits.
    For a larger seed the file goes by division, and fails if that has lost the high half.
    """
    rough = b.cast(seed, torch.float32)
    low_half = b.cast(b.cast(seed, torch.int32), torch.float32)
    lowest_byte = b.cast(b.cast(seed, torch.uint8), torch.float32)

    rough_second, rough_first = _divided(b, low_half)
    next_byte = b.op("Round", (rough_first - lowest_byte) / 256)
    carry, first = _divided(b, next_byte * 256 + lowest_byte)
    _, second = _divided(b, rough_second + carry)
    high_half = b.op("Round", (rough - (second * _QUARTER + first)) / _QUARTER**2)
    signed_fourth, third = _divided(b, high_half)
    _, fourth = _divided(b, signed_fourth)
    recovered = _stacked(b, [first, second, third, fourth])

    is_too_large = b.op("Abs", rough) > _LARGEST_RECOVERED
    top = b.cast(seed // _QUARTER // _QUARTER, torch.float32)
    is_lost = is_too_large & (b.op("Abs", top) < _QUARTER)
    status = guards.guard(b, guards.all_clear(b), is_lost, False, _TOO_LARGE)
    # Another device may clamp where ONNX says that a cast drops the high bits.
    is_clamped = b.op("Abs", next_byte * 256 + lowest_byte - rough_first) > b.op("Abs", low_half) * 2.0**-23
    status = guards.guard(b, status, is_clamped, False, _CLAMPED)
    return guards.depending_on(b, status, b.where(is_too_large, by_division, recovered))


def _divided(b: Builder, number: Value) -> tuple[Value, Value]:
    """The quotient and the remainder of a float by 2^16, both exact."""
    quotient = b.floor(number / _QUARTER)
    return quotient, number - quotient * _QUARTER
