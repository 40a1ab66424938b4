"""The modified Bessel functions of the first kind, which Kaiser windows and the von Mises density need."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy
import torch
from torch import Tensor

from ..registry import formula
from .common import in_floats

_KNEE = 6.0  # where the variable of the series is zero


@functools.cache
def _series(order: int, degree: int) -> list[float]:
    """Divided by its growth at both ends, the scaled function is nearly flat in (x - knee) / (x + knee)."""
    from scipy.special import i0e, i1e

    def flat(t: Any) -> Any:
        x = _KNEE * (1 + t) / (1 - t)
        scaled = i1e(x) * (1 + x) / x if order else i0e(x)
        return scaled * numpy.sqrt(1 + x)

    return [float(each) for each in numpy.polynomial.chebyshev.chebinterpolate(flat, degree)]


def _flat_part(order: int, size: Tensor) -> Tensor:
    """Sums the Chebyshev series by Clenshaw's rule."""
    t = 1 - 2 * _KNEE / (size + _KNEE)
    terms = 48 if size.dtype == torch.float64 else 20
    first, *others = _series(order, terms)
    latest = earlier = torch.zeros_like(t)
    for coefficient in reversed(others):
        latest, earlier = 2 * t * latest - earlier + coefficient, latest
    return (t * latest - earlier + first) / (1 + size).sqrt()


@formula("special_i0e")
@in_floats
def i0e(self: Tensor) -> Tensor:
    return _flat_part(0, self.abs())


@formula("special_i1e")
@in_floats
def i1e(self: Tensor) -> Tensor:
    scaled = _flat_part(1, self.abs()) * self / (1 + self.abs())
    return scaled.masked_fill(self.abs() == math.inf, 0)


@formula("i0", "special_modified_bessel_i0")
@in_floats
def i0(self: Tensor) -> Tensor:
    return i0e(self) * self.abs().exp()


@formula("special_i1", "special_modified_bessel_i1")
@in_floats
def i1(self: Tensor) -> Tensor:
    return i1e(self) * self.abs().exp()
