"""Gamma, Dirichlet, Poisson and binomial draws.

These need rejection sampling. A graph has no cheap "try until accepted", so a fixed number of
candidates is drawn along a new first axis, and the first accepted one is kept.
"""

from __future__ import annotations

import math
from typing import Callable

import torch

from .._builder import Builder
from .._table import always, lowers
from .._value import Value
from . import primitives
from .dtypes import draw_dtype, finite

_FAULT = always("stock has no translation")
_GAMMA_TRIES = 6  # each is accepted with a chance above 0.95
_COUNT_TRIES = 12  # each is accepted with a chance above 0.7
# Counts with a mean below _SMALL are drawn by inversion, and exceed _TERMS with a chance under 2e-10.
_SMALL, _TERMS = 10.0, 36


def _flat(b: Builder, x: Value) -> Value:
    return b.reshape(b.cast(x, torch.float64), [-1])


def _candidates(b: Builder, row: Value, tries: int) -> Value:
    return b.expand(row, [tries, 1])


def _uniform(b: Builder, donor: Value) -> Value:
    return b.cast(primitives.open_uniform(b, donor), torch.float64)


def _first_accepted(b: Builder, candidates: Value, accepted: Value, fallback: Value) -> Value:
    first = b.op("ArgMax", b.cast(accepted, torch.int32), axis=0, keepdims=1)
    return b.squeeze(b.op("GatherElements", b.where(accepted, candidates, fallback), first, axis=0), [0])


def _log_gamma_draw(b: Builder, concentration: Value) -> Value:
    """The logarithm of a gamma draw (Marsaglia and Tsang, 2000), which small shapes cannot underflow."""
    shape = _flat(b, concentration)
    boosted = shape < 1.0
    centre = b.where(boosted, shape + 1.0, shape) - 1 / 3
    donor = _candidates(b, shape, _GAMMA_TRIES)
    z = b.cast(primitives.normal(b, donor), torch.float64)
    root = z / b.sqrt(centre * 9.0) + 1.0
    log_cube = b.log(b.maximum(root, 1e-30)) * 3.0
    bound = z * z * 0.5 + centre * (1.0 - root * root * root + log_cube)
    accepted = (root > 0.0) & (b.log(_uniform(b, donor)) < bound)
    draw = _first_accepted(b, log_cube, accepted, b.const(0.0, torch.float64)) + b.log(centre)
    draw = b.where(boosted, draw + b.log(_uniform(b, shape)) / shape, draw)
    return b.reshape_exactly(draw, b.shape(concentration))


@lowers("_standard_gamma", fault=_FAULT)
def standard_gamma(b: Builder, self: Value) -> Value:
    return finite(b, b.exp(_log_gamma_draw(b, self)), draw_dtype(b, None, self), positive=True)


@lowers("_sample_dirichlet", fault=_FAULT)
def dirichlet(b: Builder, self: Value) -> Value:
    dtype = draw_dtype(b, None, self)
    shares = b.op("Softmax", _log_gamma_draw(b, self), axis=-1)
    return finite(b, b.minimum(shares, 1 - torch.finfo(dtype).eps / 2), dtype, positive=True)


def _log_factorial(b: Builder, k: Value) -> Value:
    """Stirling's series, started four steps up so that it is within 1e-8 from k = 0."""
    n = k + 5.0
    inverse = 1.0 / n
    square = inverse * inverse
    series = ((square / 1260.0 - 1 / 360) * square + 1 / 12) * inverse
    steps = (k + 1.0) * (k + 2.0) * (k + 3.0) * (k + 4.0)
    return (n - 0.5) * b.log(n) - n + series + math.log(2 * math.pi) / 2 - b.log(steps)


def _small_count(b: Builder, row: Value, log_mass: Callable[[Value], Value]) -> Value:
    """Count how many cumulative probabilities a uniform draw has passed."""
    counts = b.const([[k] for k in range(_TERMS)], torch.float64)
    cumulative = b.op("CumSum", b.exp(log_mass(counts)), b.const(0))
    return b.reduce("Sum", b.cast(cumulative < _uniform(b, row), torch.float64), [0])


def _large_count(
    b: Builder, mean: Value, hat: tuple[Value, Value, Value, Value], log_mass: Callable[[Value], Value]
) -> Value:
    """Hörmann's transformed rejection (1993). `hat` is his a, b and c, and the hat's height."""
    tail, width, shift, height = hat
    donor = _candidates(b, mean, _COUNT_TRIES)
    # float32 draws would skip counts once the spread reaches the thousands.
    u = primitives.open_uniform(b, donor, torch.float64) - 0.5
    edge = 0.5 - b.op("Abs", u)
    k = b.floor((tail * 2.0 / edge + width) * u + shift)
    level = b.log(_uniform(b, donor) * height / (tail / (edge * edge) + width))
    accepted = (k > -0.5) & (level < log_mass(b.maximum(k, 0.0)))
    return _first_accepted(b, k, accepted, b.floor(mean))


@lowers("poisson", fault=_FAULT)
def poisson(b: Builder, self: Value) -> Value:
    rate = _flat(b, self)
    log_rate = b.log(b.maximum(rate, 1e-300))

    def log_mass(k: Value) -> Value:
        return k * log_rate - rate - _log_factorial(b, k)

    width = b.sqrt(b.maximum(rate, _SMALL)) * 2.53 + 0.931
    hat = width * 0.02483 - 0.059, width, rate + 0.43, 1.1328 / (width - 3.4) + 1.1239
    draw = b.where(rate < _SMALL, _small_count(b, rate, log_mass), _large_count(b, rate, hat, log_mass))
    return finite(b, b.reshape_exactly(draw, b.shape(self)), draw_dtype(b, None, self))


@lowers("binomial", fault=_FAULT)
def binomial(b: Builder, count: Value, prob: Value) -> Value:
    trials = b.expand(b.cast(count, torch.float64), b.shape(prob))
    shape = b.shape(trials)
    n, chance = _flat(b, trials), _flat(b, b.expand(b.cast(prob, torch.float64), shape))
    p = b.minimum(chance, 1.0 - chance)  # count whichever outcome is rarer
    log_p, log_q, log_orders = b.log(b.maximum(p, 1e-300)), b.log(1.0 - p), _log_factorial(b, n)

    def log_mass(k: Value) -> Value:
        rest = b.maximum(n - k, 0.0)
        ways = log_orders - _log_factorial(b, k) - _log_factorial(b, rest)
        return b.where(k > n, -1e30, ways + k * log_p + rest * log_q)

    mean = n * p
    spread = b.sqrt(b.maximum(mean, _SMALL) * (1.0 - p))
    width = spread * 2.53 + 1.15
    height = (5.1 / width + 2.83) * spread * b.exp(log_mass(b.floor(mean + p)))
    hat = width * 0.0248 + p * 0.01 - 0.0873, width, mean + 0.5, height
    rare = b.where(mean < _SMALL, b.minimum(_small_count(b, mean, log_mass), n), _large_count(b, mean, hat, log_mass))
    return b.cast(b.reshape_exactly(b.where(chance > 0.5, n - rare, rare), shape), draw_dtype(b, None, count))
