"""The tails of the normal distribution, and its quantiles."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ..._core.registry import TORCHSCRIPT
from ..registry import formula
from .common import in_floats, polynomial

_SERIES_BELOW, _SERIES_TERMS = 0.125, 9


@formula("erfc", only=TORCHSCRIPT)
@in_floats
def erfc(self: Tensor) -> Tensor:
    tail = torch.special.erfcx(self.abs()) * (-self * self).exp()
    return torch.where(self < 0, 2 - tail, tail)


def _distance_to_tail(mass: Tensor) -> Tensor:
    """From the mean to the tail that holds `mass`, which is a half at most."""
    log_mass = mass.log()
    t = (-2 * log_mass).sqrt()
    # A guess within 0.003 (Abramowitz and Stegun, 26.2.22), and Newton's steps on the logarithm of the tail.
    x = t - polynomial(t, [2.30753, 0.27061]) / polynomial(t, [1, 0.99229, 0.04481])
    rounds = 3 if mass.dtype == torch.float64 else 2
    for _ in range(rounds):
        scaled_tail = torch.special.erfcx(x * math.sqrt(0.5)) * 0.5
        x = x + (scaled_tail.log() - x * x * 0.5 - log_mass) * scaled_tail * math.sqrt(2 * math.pi)
    return x.masked_fill(mass == 0, math.inf)


def _erfinv_near_zero(y: Tensor) -> Tensor:
    """Its Maclaurin series."""
    weights = [1.0]
    for k in range(1, _SERIES_TERMS):
        weights.append(sum(weights[m] * weights[k - 1 - m] / ((m + 1) * (2 * m + 1)) for m in range(k)))
    z = y * (math.sqrt(math.pi) / 2)
    return z * polynomial(z * z, [weight / (2 * k + 1) for k, weight in enumerate(weights)])


@formula("erfinv")
@in_floats
def erfinv(self: Tensor) -> Tensor:
    size = _distance_to_tail((1 - self.abs()) * 0.5) * math.sqrt(0.5)
    return torch.where(self.abs() < _SERIES_BELOW, _erfinv_near_zero(self), torch.where(self < 0, -size, size))


@formula("special_ndtri")
@in_floats
def ndtri(self: Tensor) -> Tensor:
    centred = 2 * self - 1
    size = _distance_to_tail(torch.where(centred < 0, self, 1 - self))
    near_the_mean = _erfinv_near_zero(centred) * math.sqrt(2)
    return torch.where(centred.abs() < _SERIES_BELOW, near_the_mean, torch.where(centred < 0, -size, size))
