"""Tests for outputs that are whole numbers, such as picked classes, whose order means little."""

from __future__ import annotations

import numpy as np
from scipy import stats

from .paired import Differences, p_value

_MOST_BINS = 4096


class Categories:
    def __init__(self) -> None:
        self._are_whole = True
        self._low = np.inf
        self._high = -np.inf
        self._counts = Differences()
        self._repeats = Differences()

    def learn(self, values: np.ndarray) -> None:
        self._are_whole &= bool((values == np.floor(values)).all() and np.abs(values).max(initial=0) < 2**53)
        self._low, self._high = values.min(initial=self._low), values.max(initial=self._high)

    def add(self, model: np.ndarray, file: np.ndarray) -> None:
        if self._are_whole:
            self._counts.add(self._histogram(model) - self._histogram(file))
            self._repeats.add(_repeats(model) - _repeats(file))

    def _histogram(self, values: np.ndarray) -> np.ndarray:
        """Over all elements, with a bin at each end for what the model was not seen to give."""
        width = np.ceil((self._high - self._low + 1) / _MOST_BINS)
        bins = int((self._high - self._low) // width) + 1
        places = np.clip((np.round(values.reshape(-1)) - self._low) // width, -1, bins).astype(int) + 1
        return np.bincount(places, minlength=bins + 2).astype(float)

    def problem(self, model: np.ndarray, file: np.ndarray, alpha: float) -> str:
        """`model` and `file` hold every draw of some elements, one row for each run."""
        if not self._are_whole or not model.size:
            return ""
        if self._repeats.p_value() < alpha:
            return "values repeat within an output more or less often than in PyTorch"
        surprise = np.zeros(len(model))
        least = 1.0
        for a, b in zip(model.T, file.T):
            values, places = np.unique(np.round(np.concatenate([a, b])), return_inverse=True)
            first, second = (np.bincount(half, minlength=len(values)) for half in np.split(places, 2))
            least = min(least, 2 * len(values) * stats.binom.cdf(np.minimum(first, second), first + second, 0.5).min())
            # A sharper distribution picks the common values more often.
            surprise += np.subtract(*np.split(np.log(first + second)[places], 2))
        worst = min(self._counts.p_value(), least * model.shape[1], p_value(surprise.sum(), (surprise**2).sum()))
        return "the distribution differs: some values come more or less often" if worst < alpha else ""


def _repeats(values: np.ndarray) -> np.ndarray:
    """For each axis, how many elements equal another one along it."""
    return np.array([(np.diff(np.sort(values, axis), axis=axis) == 0).sum() for axis in range(values.ndim)], float)
