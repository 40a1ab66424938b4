"""Resizing an axis that is too short for its factor to show, as 1.25 leaves one of 3 pixels at 3.

PyTorch's linear and antialiasing kernels then ignore the factor for that axis. So does its nearest kernel for small
images, which also takes 2.25 for 2. ONNX Runtime ignores them in every mode, but only if no axis changes its size.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from .._core.builder import Builder
from .._core.registry import TORCHSCRIPT
from .._core.value import Int, Operand, Value

SMALL_IMAGE = 128  # the height plus the width of a result for which PyTorch has another nearest kernel
_ROUNDING = 2**-23  # by which a factor may miss a whole number, and be that in float32
_MOST_LENGTHENED = 2**12  # pixels


def fault(b: Builder, x: Value, factors: Sequence[Operand], mode: str) -> str | None:
    """Of a resize that does not align the corners."""
    if mode == "linear" and b.exporter == TORCHSCRIPT:  # where its one axis goes to Resize
        return None
    if mode in ("nearest", "bicubic") and b.export.settings.runtime:  # which lacks float64 for the new sizes
        return None
    wholes = (1, 2) if mode == "nearest" and len(factors) == 2 else (1,)
    axes = itertools.product(enumerate(factors, 2), wholes)
    if any(_may_pass_for(whole, factor, x.static_size(axis)) for (axis, factor), whole in axes):
        return "at a short axis, only one of PyTorch and the runtime ignores the factor"
    return None


def _may_pass_for(whole: int, factor: Operand, size: int | None) -> bool:
    """A single pixel gives the same for any factor."""
    return 1 < (size or 2) < _shows_from(whole, factor)


def _shows_from(whole: int, factor: Operand) -> int:
    """The least size at which `factor` gives more pixels than `whole` does, or 0 if it is not a larger constant."""
    if not isinstance(factor, float) or factor <= whole + _ROUNDING:
        return 0
    estimate = math.floor(1 / (factor - whole))
    near = range(max(estimate - 1, 0), estimate + 2)
    return next((size for size in near if math.floor(size * factor) > whole * size), near.stop)


def linear_factors(b: Builder, x: Value, factors: Sequence[Operand], rounded: Sequence[Operand]) -> list[Operand]:
    """The `rounded` factors, with 1 for each that PyTorch ignores."""
    used = []
    for axis, (factor, usual) in enumerate(zip(factors, rounded), 2):
        used.append(_whole_below(b, _shows_from(1, factor), b.size(x, axis), 1, usual))
    return used


def nearest_factors(b: Builder, x: Value, factors: Sequence[Operand], counts: Sequence[Int]) -> list[Operand]:
    """Those that PyTorch uses."""
    if len(factors) != 2:
        return list(factors)
    height, width = counts
    is_small = height + width < SMALL_IMAGE + 1
    used = []
    for axis, factor in enumerate(factors, 2):
        whole = 1 if _shows_from(2, factor) == 0 else 2
        if_small = _whole_below(b, _shows_from(whole, factor), b.size(x, axis), whole, factor)
        used.append(_choice(b, is_small, if_small, factor))
    return used


def lengthened(b: Builder, x: Value, factors: Sequence[Operand]) -> Value:
    """With the last pixel of one axis repeated until its factor shows. The caller cuts those off the result."""
    for axis, factor in enumerate(factors, 2):
        length = _shows_from(1, factor)
        if _may_pass_for(1, factor, x.static_size(axis)) and length <= _MOST_LENGTHENED:
            size = b.size(x, axis)
            places = b.arange(b.maximum(size, length))
            return b.gather(x, b.minimum(places, size - 1), axis)
    return x


def _whole_below(b: Builder, limit: int, size: Int, whole: int, factor: Operand) -> Operand:
    if limit <= 2:
        return factor
    return _choice(b, size < limit, float(whole), factor)


def _choice(b: Builder, condition: Value | bool, yes: Operand, no: Operand) -> Operand:
    if yes is no:
        return no
    if not isinstance(condition, Value):
        return yes if condition else no
    return b.where(condition, b.cast(yes, b.widest_float), b.cast(no, b.widest_float))
