"""One test for any statistic of paired runs, whose difference is symmetric about zero if both sides are alike."""

from __future__ import annotations

import numpy as np
from scipy import stats

# The most by which a sum with random signs can exceed the normal tail (Bentkus and Dzindzalieta).
_TAIL_FACTOR = 3.18


def p_value(total: np.ndarray, squares: np.ndarray, slack: np.ndarray | float = 0.0) -> float:
    """For the worst of many statistics, from the sum and the sum of squares of their paired differences.

    `slack` is how much of the sum may be rounding.
    """
    scores = np.maximum(np.abs(total) - slack, 0) / np.sqrt(np.maximum(squares, 1e-300))
    return float(2 * _TAIL_FACTOR * stats.norm.sf(scores.max(initial=0.0)) * max(scores.size, 1))


class Differences:
    """Running sums of the paired differences of an array of statistics."""

    def __init__(self) -> None:
        self.total = np.zeros(())
        self.squares = np.zeros(())
        self.count = 0

    def add(self, difference: np.ndarray) -> None:
        self.total = self.total + difference
        self.squares = self.squares + difference**2
        self.count = self.count + 1

    def p_value(self, slack: np.ndarray | float = 0.0) -> float:
        return p_value(self.total, self.squares, slack * self.count)
