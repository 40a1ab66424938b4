"""Fourier transforms with a given length, on dynamo.

torch cuts the signal, pads it or leaves it alone, whichever the example needs. Only the padding serves every size,
since a negative amount cuts.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..._core import aten
from ..._core.calls import Arguments
from ..private_torch import typical_value
from ..registry import formula_for_calls

_TAKE_HALF_A_SPECTRUM = ("irfft", "hfft")  # on their last axis
_TRANSFORMS = ("fft", "ifft", "rfft", "ihfft", *_TAKE_HALF_A_SPECTRUM)
_AS_IT_IS = -1


def _given_lengths(arguments: Arguments) -> dict[int, int]:
    """Of the result, by axis, in the caller's order."""
    if arguments.get("n") is not None:
        return {arguments.get("dim", -1): arguments["n"]}
    lengths = aten.as_list(arguments.get("s") or [])
    axes: Sequence[int] = range(-len(lengths), 0)
    if arguments.get("dim") is not None:
        axes = aten.as_list(arguments["dim"])
    return dict(zip(axes, lengths))


def _lengths_to_fit(name: str, arguments: Arguments) -> dict[int, int]:
    """Those that the input must have, on the axes where torch would keep the example's way of getting there."""
    given = _given_lengths(arguments)
    last_axis = next(reversed(given), None)
    lengths = {}
    for axis, length in given.items():
        if isinstance(length, int) and length == _AS_IT_IS:
            continue
        if axis == last_axis and name in _TAKE_HALF_A_SPECTRUM:
            length = length // 2 + 1
        if _may_need_another_way(arguments["input"].shape[axis], length):
            lengths[axis] = length
    return lengths


def _may_need_another_way(size: int, length: int) -> bool:
    if aten.is_certain(size == length) or aten.is_certain(size > length) or aten.is_certain(size < length):
        return False
    is_padded = typical_value(size) < typical_value(length)
    return not is_padded or aten.is_from_the_data(size - length)


def _padded_to(signal: Tensor, axis: int, length: int) -> Tensor:
    if signal.is_complex():  # which the exporter cannot pad
        parts = torch.view_as_real(signal.resolve_conj())
        return torch.view_as_complex(_padded_to(parts, axis, length).contiguous())
    later_axes = signal.dim() - 1 - axis
    return functional.pad(signal, [0, 0] * later_axes + [0, length - signal.shape[axis]])


def _declare(name: str, suffix: str) -> None:
    transform = getattr(torch.fft, name + suffix)
    to_fit = functools.partial(_lengths_to_fit, name)

    @formula_for_calls(transform, is_needed=lambda arguments: bool(to_fit(arguments)))
    def of_a_fitted_signal(input: Tensor, **options: Any) -> Tensor:
        for axis, length in to_fit({"input": input, **options}).items():
            input = _padded_to(input, axis % input.dim(), length)
        return transform(input, **options)


for _name in _TRANSFORMS:
    for _suffix in ("", "2", "n"):
        _declare(_name, _suffix)
