"""Statistical assertions against scipy.stats. Runs are seeded, so the thresholds never flake."""

import numpy as np
from scipy import stats

ALPHA = 1e-5
TAIL = 1e-3


def _is_discrete(distribution):
    return hasattr(distribution, "pmf")


def to_uniform(draws, distribution, seed=0):
    """The probability integral transform; discrete draws are spread over their step."""
    draws = draws.astype(np.float64).ravel()
    upper = distribution.cdf(draws)
    if not _is_discrete(distribution):
        return upper
    lower = distribution.cdf(draws - 1)
    return lower + np.random.default_rng(seed).random(len(draws)) * (upper - lower)


def assert_fits(draws, distribution):
    assert draws.size >= 10**5
    low, high = distribution.support()
    assert np.isfinite(draws).all() and low <= draws.min() and draws.max() <= high, "support"
    if _is_discrete(distribution):
        assert (draws == np.floor(draws)).all(), "support"
    uniform = to_uniform(draws, distribution)
    assert stats.kstest(uniform, "uniform").pvalue > ALPHA, "fit"
    for in_tail in (uniform < TAIL, uniform > 1 - TAIL):
        assert stats.binomtest(int(in_tail.sum()), uniform.size, TAIL).pvalue > ALPHA, "tails"
    # Ranks barely move when a very skewed draw is scaled, but its mean does.
    if np.isfinite(distribution.std()):
        error = (draws.mean(dtype=np.float64) - distribution.mean()) / distribution.std() * draws.size**0.5
        assert 2 * stats.norm.sf(abs(error)) > ALPHA, "mean"


def assert_independent(a, b, bins=8):
    """Of two samples that are uniform on [0, 1]: any dependence shows in the grid or in a low harmonic."""
    row, column = (np.minimum(each * bins, bins - 1).astype(np.int64) for each in (a, b))
    cells = np.bincount(row * bins + column, minlength=bins**2)
    assert stats.chisquare(cells).pvalue > ALPHA, "independence"
    for i, j in ((1, -2), (2, -1), (2, -3), (3, -2), (3, -4), (4, -3)):
        angles = (2 * np.pi * (i * a + j * b)).astype(np.float32)
        harmonic = np.hypot(np.cos(angles).mean(), np.sin(angles).mean())
        assert harmonic * len(a) ** 0.5 < 4, "independence"


def assert_sound(first_run, second_run, distribution):
    """The fit, and independence between neighbours, between halves and between runs."""
    assert_fits(first_run, distribution)
    a, b = to_uniform(first_run, distribution), to_uniform(second_run, distribution, seed=1)
    half = len(a) // 2
    assert_independent(a[: 2 * half : 2], a[1 : 2 * half : 2])
    assert_independent(a[:half], a[half : 2 * half])
    assert_independent(a, b)
