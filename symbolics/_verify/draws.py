"""Testing a file's own draws against the distributions that its record claims, and against each other."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy import special, stats
from tqdm import tqdm

from onnxscript_ops._interface import NORMAL

from .values import as_array

_ENOUGH, _FEWEST_RUNS = 2**17, 30  # numbers of each draw; runs
_MOST_KEPT, _MOST_PAIRED = 2**13, 256  # elements of each draw in one run; elements of all draws that are paired
_TESTS = 6


def problem_with_draws(run: Callable[[], list[torch.Tensor]], kinds: Sequence[str], runs: int, alpha: float) -> str:
    """What is wrong with a file's own noise, which should be standard, fresh and independent; or nothing."""
    first = run()
    smallest = min((each.numel() for each in first if each.numel()), default=_ENOUGH)
    count = min(runs, max(_ENOUGH // min(smallest, _MOST_KEPT), _FEWEST_RUNS))
    generator = np.random.default_rng(0)
    most = max(min(_MOST_KEPT, 2**23 // (count * len(kinds))), 16)
    # The same places in draws of one size, half of them neighbours.
    picks = {
        n: np.unique(np.r_[: min(n, most // 2), generator.integers(n or 1, size=min(n, most // 2))])
        for n in {each.numel() for each in first}
    }
    rows: list[list[np.ndarray]] = [[] for _ in kinds]
    shared_axes = [_AxisProducts() for _ in kinds]
    for _ in tqdm(range(count), "verify draws", leave=False, disable=None, unit="run"):
        for kept, products, kind, draw in zip(rows, shared_axes, kinds, run()):
            values = as_array(draw)
            kept.append(values.reshape(-1)[picks[draw.numel()]])
            median = 0.0 if kind == NORMAL else 0.5
            products.add(np.sign(values - median))
    alpha /= _TESTS * len(kinds)
    shares = [special.ndtr(np.array(kept)) if kind == NORMAL else np.array(kept) for kept, kind in zip(rows, kinds)]
    for number, (each, kind, products, draw) in enumerate(zip(shares, kinds, shared_axes, first)):
        if each.size and not _fits(each, torch.finfo(draw.dtype).eps, alpha):
            wanted = "standard normal" if kind == NORMAL else "unit uniform"
            return f"draw {number} is not a {wanted}"
        if each.size and (_are_related(each[1:], each[:-1], alpha) or products.p_value() < alpha):
            return f"draw {number} is frozen, or shared between its elements"
    return _problem_between(shares, alpha)


def _fits(shares: np.ndarray, step: float, alpha: float) -> bool:
    if not ((shares >= 0) & (shares <= 1)).all():
        return False
    gap = max(stats.kstest(shares.reshape(-1), "uniform").statistic - step, 0.0)
    spread = max(abs(np.abs(shares - 0.5).mean() - 0.25) - step, 0.0) * (48 * shares.size) ** 0.5
    return bool(min(stats.kstwobign.sf(gap * shares.size**0.5), 2 * stats.norm.sf(spread)) >= alpha)


def _are_related(first: np.ndarray, second: np.ndarray, alpha: float) -> bool:
    """Element by element, in value or in size."""
    for a, b in ((first - 0.5, second - 0.5), (2 * np.abs(first - 0.5) - 0.5, 2 * np.abs(second - 0.5) - 0.5)):
        if 2 * np.exp(-((12 * (a * b).sum()) ** 2) / (2 * a.size)) < alpha / 2:
            return True
    return False


class _AxisProducts:
    """Whether neighbours along any axis have the same sign too often."""

    def __init__(self) -> None:
        self._totals = np.zeros(())
        self._counts = np.zeros(())

    def add(self, signs: np.ndarray) -> None:
        products = [(each := np.moveaxis(signs, axis, 0))[1:] * each[:-1] for axis in range(signs.ndim)]
        self._totals = self._totals + np.array([each.sum() for each in products])
        self._counts = self._counts + np.array([each.size for each in products])

    def p_value(self) -> float:
        scores = np.abs(self._totals) / np.sqrt(np.maximum(self._counts, 1))
        if not scores.size:
            return 1.0
        return float(2 * scores.size * np.exp(-(scores.max(initial=0.0) ** 2) / 2))


def _problem_between(shares: Sequence[np.ndarray], alpha: float) -> str:
    for later, second in enumerate(shares):
        for earlier, first in enumerate(shares[:later]):
            width = min(first.shape[1], second.shape[1], _MOST_PAIRED)
            if width and _are_related(first[:, :width], second[:, :width], alpha / len(shares)):
                return f"draws {earlier} and {later} share their noise"
    return ""
