"""The logarithm of the gamma function and its derivatives, which the Beta, Gamma and Dirichlet densities need.

Each has a series for large arguments. A recurrence brings smaller ones there, and a reflection the negative ones.
"""

from __future__ import annotations

import math

import numpy
import torch
from torch import Tensor

from ..registry import formula
from .common import in_floats, polynomial

_STEPS = 8  # of the recurrence, after which the series are exact to float64
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6, 16: -3617 / 510}


def _mirrored(x: Tensor) -> Tensor:
    return torch.where(x < 0, 1 - x, x)


def _angle(x: Tensor) -> Tensor:
    """pi times `x`, less whole half turns, so that no digit is lost."""
    return (x - x.round()) * math.pi


def _cotangent(x: Tensor) -> Tensor:
    """Of pi times `x`. ONNX Runtime has Sin for float64, and not always Cos."""
    angle = _angle(x)
    return (math.pi / 2 - angle.abs()).sin() / angle.sin()


@formula("lgamma")
@in_floats
def lgamma(self: Tensor) -> Tensor:
    x = _mirrored(self)
    is_small = x < _STEPS
    rising = x
    for step in range(1, _STEPS):
        rising = rising * (x + step)
    z = torch.where(is_small, x + _STEPS, x)
    series = polynomial(1 / (z * z), [number / (k * (k - 1)) for k, number in _BERNOULLI.items()]) / z
    stirling = (z - 0.5) * (z.log() - 1) + (math.log(2 * math.pi) - 1) / 2 + series
    positive = torch.where(is_small, stirling - rising.log(), stirling)
    reflected = math.log(math.pi) - _angle(self).sin().abs().log() - positive
    return torch.where(self < 0, reflected, positive).masked_fill(self.abs() == math.inf, math.inf)


@formula("digamma")
@in_floats
def digamma(self: Tensor) -> Tensor:
    x = _mirrored(self)
    z = x + _STEPS
    inverse_square = 1 / (z * z)
    total = z.log() - 0.5 / z - inverse_square * polynomial(inverse_square, [b / k for k, b in _BERNOULLI.items()])
    for step in reversed(range(1, _STEPS)):
        total = total - 1 / (x + step)
    total = total - 1 / x
    reflected = (total - math.pi * _cotangent(self)).masked_fill(self == self.round(), math.nan)
    return torch.where(self < 0, reflected, total)


@formula("polygamma")
@in_floats
def polygamma(n: int, self: Tensor) -> Tensor:
    if n == 0:
        return digamma(self)
    positive = _hurwitz_zeta(n + 1, _mirrored(self).abs()) * float((-1) ** (n + 1) * math.factorial(n))
    reflected = positive * (-1) ** n - polynomial(_cotangent(self), _derivative_of_cotangent(n)) * math.pi ** (n + 1)
    at_a_pole = (-1) ** (n + 1) * math.inf
    return torch.where(self < 0, reflected.masked_fill(self == self.round(), at_a_pole), positive)


def _hurwitz_zeta(power: int, x: Tensor) -> Tensor:
    """The sum of `(x + k) ** -power` over all k from 0, by Euler and Maclaurin."""
    inverse = 1 / (x + _STEPS)
    terms = [number * math.perm(power + k - 2, k - 1) / math.factorial(k) for k, number in _BERNOULLI.items()]
    tail = 1 / (power - 1) + inverse * 0.5 + inverse * inverse * polynomial(inverse * inverse, terms)
    total = tail * inverse ** (power - 1)
    for step in reversed(range(_STEPS)):
        total = total + (1 / (x + step)) ** power
    return total


def _derivative_of_cotangent(order: int) -> list[float]:
    """As a polynomial in the cotangent c, whose first derivative is -(1 + c * c)."""
    found = numpy.polynomial.Polynomial([0, 1])
    for _ in range(order):
        found = found.deriv() * numpy.polynomial.Polynomial([-1, 0, -1])
    return [float(each) for each in found.coef]
