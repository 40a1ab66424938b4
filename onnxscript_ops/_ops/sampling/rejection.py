"""Gamma, Dirichlet, Poisson and binomial draws.

These need rejection sampling. A graph has no cheap "try until accepted", so the noise for a fixed number of tries is
drawn at once, and the later tries are computed only for the few elements that are still without a value.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Callable

import torch

from ..._core.builder import Builder
from ..._core.registry import always, samples
from ..._core.value import Value
from . import primitives
from .dtypes import draw_dtype, finite

_FAULT = always("stock has no translation")
# The tries in each round. One is accepted with a chance above 0.95 for gamma, and above 0.7 for the counts.
_GAMMA_ROUNDS = (1, 5)
_COUNT_ROUNDS = (1, 2, 9)
# Counts with a mean below _SMALL are drawn by inversion, and exceed _TERMS with a chance under 2e-10.
_SMALL, _TERMS = 10.0, 36

# From the noise, a range of tries and the parameters, to a row of candidates for each try, and which are accepted.
_Attempt = Callable[..., tuple[Value, Value]]


def _flat(b: Builder, x: Value) -> Value:
    return b.reshape(b.cast(x, b.widest_float), [-1])


def _noise(b: Builder, rows: int, template: Value) -> Value:
    """[rows, elements]"""
    return b.reshape(primitives.stacked_uniform(b, rows, template), [rows, -1])


def _positive(b: Builder, shares: Value) -> Value:
    return b.cast(primitives.above_zero(b, shares), b.widest_float)


def _first_accepted(
    b: Builder,
    attempt: _Attempt,
    rounds: Sequence[int],
    noise: Value,
    parameters: Sequence[Value],
    wanted: Value | None = None,
    done: int = 0,
) -> Value:
    """Each element's first accepted candidate, or else its first parameter. Only `wanted` ones get a second round."""
    if not b.has("NonZero"):
        rounds = [sum(rounds)]
    candidates, accepted = attempt(noise, done, done + rounds[0], *parameters)
    values = b.where(accepted, candidates, parameters[0])
    flags = b.cast(accepted, torch.float32)
    if rounds[0] > 1:
        values = b.op("GatherElements", values, b.op("ArgMax", flags, axis=0, keepdims=1), axis=0)
    values = b.squeeze(values, [0])
    if len(rounds) == 1:
        return values
    pending = b.reduce("Max", flags, [0]) < 0.5
    redrawn = pending & wanted if wanted else pending
    places = b.reshape(b.op("NonZero", redrawn), [-1])
    own = [b.gather(each, places) for each in parameters]
    later = _first_accepted(b, attempt, rounds[1:], b.gather(noise, places, 1), own, done=done + rounds[0])
    return b.op("ScatterElements", values, places, later, axis=0)


def _log_gamma_draw(b: Builder, concentration: Value) -> Value:
    """The logarithm of a gamma draw (Marsaglia and Tsang, 2000), which small shapes cannot underflow."""
    tries = sum(_GAMMA_ROUNDS)
    shape = _flat(b, concentration)
    noise = _noise(b, 3 * tries + 1, concentration)
    boosted = shape < 1.0
    centre = b.where(boosted, shape + 1.0, shape) - 1 / 3

    def attempt(noise: Value, start: int, end: int, log_centre: Value, centre: Value) -> tuple[Value, Value]:
        radius, angle, level = (b.slice(noise, 0, part * tries + start, part * tries + end) for part in range(3))
        normal = b.sqrt(primitives.waiting_time(b, radius) * 2.0) * b.op("Sin", angle * (2 * math.pi))
        z = b.cast(normal, b.widest_float)
        root = z / b.sqrt(centre * 9.0) + 1.0
        log_cube = b.log(b.maximum(root, 1e-30)) * 3.0
        bound = z * z * 0.5 + centre * (1.0 - root * root * root + log_cube)
        return log_cube + log_centre, (root > 0.0) & (b.log(_positive(b, level)) < bound)

    draw = _first_accepted(b, attempt, _GAMMA_ROUNDS, noise, [b.log(centre), centre])
    draw = b.where(boosted, draw + b.log(_positive(b, b.gather(noise, 3 * tries))) / shape, draw)
    return b.reshape_exactly(draw, b.shape(concentration))


@samples("_standard_gamma", fault=_FAULT)
def standard_gamma(b: Builder, self: Value) -> Value:
    return finite(b, b.exp(_log_gamma_draw(b, self)), draw_dtype(b, None, self), positive=True)


@samples("_sample_dirichlet", fault=_FAULT)
def dirichlet(b: Builder, self: Value) -> Value:
    dtype = draw_dtype(b, None, self)
    shares = b.op("Softmax", _log_gamma_draw(b, self), axis=-1)
    return finite(b, b.minimum(shares, 1 - torch.finfo(dtype).eps / 2), dtype, positive=True)


def _stirling_rest(b: Builder, k: Value) -> Value:
    """log k! - k log k + k. Like `_deviance`, it is small, so that float32 loses no digits at a large count."""
    inverse = 1.0 / b.maximum(k, 1.0)
    square = inverse * inverse
    series = (((1 / 1260 - square / 2100.0) * square - 1 / 360) * square + 1 / 12) * inverse
    return b.where(k < 1.5, k, series - b.log(inverse / (2 * math.pi)) * 0.5)


def _deviance(b: Builder, count: Value, mean: Value, excess: Value) -> Value:
    """count * log(count / mean) - excess, where excess is count - mean (Loader, 2000)."""
    direct = count * b.log(b.maximum(count, 1e-30) / b.maximum(mean, 1e-30)) - excess
    if b.widest_float == torch.float64:
        return direct
    ratio = excess / b.maximum(count + mean, 1e-6)
    square = ratio * ratio
    series = ratio * (excess + count * square * ((square * (2 / 7) + 2 / 5) * square + 2 / 3))
    return b.where(square < 0.01, series, direct)


def _log_of_one_less(b: Builder, p: Value) -> Value:
    return b.where(p < 0.005, p * ((p * (-1 / 3) - 0.5) * p - 1.0), b.log(1.0 - p))


def _small_count(b: Builder, share: Value, chance_of_zero: Value, ratio: Callable[[Value], Value]) -> Value:
    """Take the chances of 0, 1, 2, ... from a uniform draw until nothing is left.

    `ratio(k)` is the chance of k - 1 over that of k. Each step needs the one before, so only one is in memory.
    """
    share = share * (1 - 16 * torch.finfo(b.widest_float).eps)  # so that rounding leaves nothing over in the end
    left = share / chance_of_zero  # in units of the chance of `count`
    count = b.cast(left > 1.0, b.widest_float)
    for _ in range(_TERMS - 1):
        left = (left - 1.0) * ratio(count)
        count = count + b.cast(left > 1.0, b.widest_float)
    return count


def _count(
    b: Builder,
    template: Value,
    mean: Value,
    parameters: Sequence[Value],
    small: Callable[..., Value],
    hat: Callable[..., tuple[Value, Value, Value, Value]],
    log_mass: Callable[..., Value],
) -> Value:
    """By inversion below a mean of _SMALL, and above by Hörmann's transformed rejection (1993).

    `hat` gives his a, b and c, and the hat's height. Each method is computed for its own elements only.
    """
    tries = sum(_COUNT_ROUNDS)
    noise = _noise(b, 2 * tries + 1, template)

    def wide(noise: Value, start: int, end: int) -> Value:
        # float32 draws would skip counts once the spread reaches the thousands.
        return primitives.refined(b, b.slice(noise, 0, start, end), b.gather(noise, 2 * tries))

    def attempt(noise: Value, start: int, end: int, fallback: Value, *parameters: Value) -> tuple[Value, Value]:
        tail, width, shift, height = hat(*parameters)
        u = primitives.above_zero(b, wide(noise, start, end)) - 0.5
        edge = 0.5 - b.op("Abs", u)
        k = b.floor((tail * 2.0 / edge + width) * u + shift)
        level = _positive(b, b.slice(noise, 0, tries + start, tries + end)) * height / (tail / (edge * edge) + width)
        return k, (k > -0.5) & (b.log(level) < log_mass(b.maximum(k, 0.0), *parameters))

    is_small = mean < _SMALL
    large = _first_accepted(b, attempt, _COUNT_ROUNDS, noise, [b.floor(mean), *parameters], ~is_small)
    arguments = b.squeeze(wide(noise, 0, 1), [0]), *parameters
    if not b.has("NonZero"):
        return b.where(is_small, small(*arguments), large)
    places = b.reshape(b.op("NonZero", is_small), [-1])
    return b.op("ScatterElements", large, places, small(*(b.gather(each, places) for each in arguments)), axis=0)


@samples("poisson", fault=_FAULT)
def poisson(b: Builder, self: Value) -> Value:
    def small(share: Value, rate: Value) -> Value:
        return _small_count(b, share, b.exp(-rate), lambda k: k / rate)

    def hat(rate: Value) -> tuple[Value, Value, Value, Value]:
        width = b.sqrt(b.maximum(rate, _SMALL)) * 2.53 + 0.931
        return width * 0.02483 - 0.059, width, rate + 0.43, 1.1328 / (width - 3.4) + 1.1239

    def log_mass(k: Value, rate: Value) -> Value:
        return -(_deviance(b, k, rate, k - rate) + _stirling_rest(b, k))

    rate = _flat(b, self)
    draw = _count(b, self, rate, [rate], small, hat, log_mass)
    return finite(b, b.reshape_exactly(draw, b.shape(self)), draw_dtype(b, None, self))


@samples("binomial", fault=_FAULT)
def binomial(b: Builder, count: Value, prob: Value) -> Value:
    def small(share: Value, n: Value, p: Value, *_: Value) -> Value:
        odds = p / (1.0 - p)
        beyond = n + 1.0
        return b.minimum(
            _small_count(b, share, b.exp(n * _log_of_one_less(b, p)), lambda k: k / ((beyond - k) * odds)), n
        )

    def log_mass(k: Value, n: Value, p: Value, log_orders: Value, *_: Value) -> Value:
        rest = b.maximum(n - k, 0.0)
        mean = n * p
        ways = log_orders - _stirling_rest(b, k) - _stirling_rest(b, rest)
        excess = k - mean
        return b.where(k > n, -1e30, ways - _deviance(b, k, mean, excess) - _deviance(b, rest, n - mean, -excess))

    def hat(n: Value, p: Value, log_orders: Value, peak: Value) -> tuple[Value, Value, Value, Value]:
        spread = b.sqrt(b.maximum(n * p, _SMALL) * (1.0 - p))
        width = spread * 2.53 + 1.15
        return width * 0.0248 + p * 0.01 - 0.0873, width, n * p + 0.5, (5.1 / width + 2.83) * spread * peak

    trials = b.expand(b.cast(count, b.widest_float), b.shape(prob))
    shape = b.shape(trials)
    n = _flat(b, trials)
    chance = _flat(b, b.expand(b.cast(prob, b.widest_float), shape))
    p = b.minimum(chance, 1.0 - chance)  # count whichever outcome is rarer
    mean = n * p
    log_orders = _stirling_rest(b, n)
    peak = b.exp(log_mass(b.floor(mean + p), n, p, log_orders))
    rare = _count(b, trials, mean, [n, p, log_orders, peak], small, hat, log_mass)
    return b.cast(b.reshape_exactly(b.where(chance > 0.5, n - rare, rare), shape), draw_dtype(b, None, count))
