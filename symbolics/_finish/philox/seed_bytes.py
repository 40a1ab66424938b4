"""The eight bytes of an int64 seed, from the lowest, without bitwise operators."""

from __future__ import annotations

import torch

from onnxscript_ops._interface import Builder, Value, guards

_QUARTER = 2**16
_LARGEST_RECOVERED = 2.0**53
_TOO_LARGE = "symbolics guard: this runtime reads noise_seed only between -2^53 and 2^53"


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
    """OpenVINO computes with the low 32 bits of an int64 input. Only a Cast sees all of it.

    Casts to int16 and int32 give the low half. A cast to float32 then tells the high half, unless it has too many bits.
    For such a seed the file goes by division, and fails if that has lost the high half.
    """
    rough = b.cast(seed, torch.float32)
    first = b.cast(b.cast(seed, torch.int16), torch.float32)
    first = first - b.floor(first / _QUARTER) * _QUARTER
    low_half = b.cast(b.cast(seed, torch.int32), torch.float32)
    second = b.op("Round", (low_half - first) / _QUARTER)
    second = second - b.floor(second / _QUARTER) * _QUARTER
    high_half = b.op("Round", (rough - (second * _QUARTER + first)) / _QUARTER**2)
    fourth = b.floor(high_half / _QUARTER)
    third = high_half - fourth * _QUARTER
    fourth = fourth - b.floor(fourth / _QUARTER) * _QUARTER
    recovered = _stacked(b, [first, second, third, fourth])

    is_too_large = b.op("Abs", rough) > _LARGEST_RECOVERED
    top = b.cast(seed // _QUARTER // _QUARTER, torch.float32)
    is_lost = is_too_large & (b.op("Abs", top) < _QUARTER)
    status = guards.guard(b, guards.all_clear(b), is_lost, False, _TOO_LARGE)
    return guards.depending_on(b, status, b.where(is_too_large, by_division, recovered))
