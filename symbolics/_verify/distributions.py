"""Comparing random outputs by distribution, in memory that does not grow with runs times size.

Run i of the model is paired with run i of the file. If both have one distribution, the difference
of any statistic within a pair is symmetric about zero, however the elements depend on each other.
So one test, `p_value`, serves for every statistic, and holds for any distribution.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import stats
from tqdm import tqdm

from . import categories
from .paired import Differences, p_value
from .result import BY_DISTRIBUTION, Check
from .values import Tolerance, as_array, compare_form

Run = Callable[[], list[torch.Tensor]]

_PILOT_RUNS = 40  # of the model alone, to learn each element's centre and scale
_KEPT = 48  # elements of each output whose every draw is kept
_CLIP = 4.0
_HUGE = 1e30
_TESTS_PER_OUTPUT = 16
_SPECIAL = (torch.isnan, torch.isposinf, torch.isneginf)
_VISIBLE_STEPS = 16  # a change by this many steps of the dtype is no rounding
_FROZEN, _EXTRA = "the noise is frozen, or missing", "the file is random where PyTorch is not"
_SHARED = "noise is shared between elements differently than in PyTorch"


def _finite(tensor: torch.Tensor) -> np.ndarray:
    return np.nan_to_num(np.clip(as_array(tensor), -_HUGE, _HUGE), nan=-2 * _HUGE)


class _Output:
    """Everything that is remembered about one output. Pairs are (model, file)."""

    def __init__(self, want: torch.Tensor, got: torch.Tensor, tolerance: Tolerance) -> None:
        self.first = (want, got)
        self._tolerance = tolerance
        self._origin = _finite(want), _finite(got)
        size = want.numel()
        spread = np.random.default_rng(0).choice(size, min(size, _KEPT), replace=False)
        self._picks = np.unique(np.concatenate([np.arange(min(size, _KEPT // 3)), spread]))
        self._kept: tuple[list[np.ndarray], list[np.ndarray]] = [], []
        self._moves = [np.zeros(want.shape, np.int32) for _ in range(2)]  # how often each element left its first value
        self._pilot = Differences()
        self._place, self._size, self._whole, self._neighbours, self._shift = (Differences() for _ in range(5))
        self._special = np.zeros((len(_SPECIAL), 2), int)  # runs with NaN, and with each infinity
        self._stirs = [np.zeros(want.shape, np.int32) for _ in range(2)]  # like moves, but by any visible amount
        self._ever_changed = [np.zeros(want.shape, bool) for _ in range(2)]
        self._step = _VISIBLE_STEPS * tolerance.step(want.dtype)
        self._kept_pilot: list[np.ndarray] = []
        self._categories = categories.Categories()

    def learn(self, want: torch.Tensor) -> None:
        values = _finite(want)
        self._pilot.add(values - self._origin[0])
        self._kept_pilot.append(values.reshape(-1)[self._picks])
        self._categories.learn(values)

    def calibrate(self) -> None:
        """Fix each element's centre and scale from the pilot runs, so that its draws can be scored."""
        shift = self._pilot.total / self._pilot.count
        spread = np.sqrt(np.maximum(self._pilot.squares / self._pilot.count - shift**2, 0))
        self._centre = self._origin[0] + shift
        typical = np.abs(self._centre) + spread
        self._allowed = self._tolerance.allowed(np.where(typical < _HUGE / 100, typical, 0.0), self.first[0].dtype)
        self._scale = np.maximum(spread, np.maximum(_CLIP * self._allowed, 1e-300))
        self._slack = self._allowed / self._scale
        self._slope = np.clip(self._centre / self._scale, -_CLIP, _CLIP) / _CLIP  # where a wrong factor would show

    def add(self, pair: tuple[torch.Tensor, torch.Tensor]) -> None:
        """Count one run of the model and one of the file."""
        scores = []
        both = [_finite(tensor) for tensor in pair]
        for side, (tensor, values) in enumerate(zip(pair, both)):
            self._kept[side].append(values.reshape(-1)[self._picks])
            change = np.abs(values - self._origin[side])
            self._moves[side] += change > self._allowed
            self._stirs[side] += change > self._step * np.abs(values)
            self._ever_changed[side] |= change > 0
            if not torch.isfinite(tensor).all():
                self._special[:, side] += [bool(test(tensor.double()).any()) for test in _SPECIAL]
            with np.errstate(over="ignore"):
                scores.append(np.clip((values - self._centre) / self._scale, -_CLIP, _CLIP))
        a, b = scores
        # Many small shifts add up when each is weighed by the direction that earlier runs suggest.
        drift = np.clip(self._place.total / np.sqrt(np.maximum(self._place.squares, 1e-300)) / _CLIP, -1, 1)
        self._place.add(a - b)
        self._size.add(np.abs(a) - np.abs(b))
        if a.size:
            self._whole.add(_summary(a) - _summary(b))
            self._shift.add(np.array([((a - b) * weights).mean() for weights in (drift, self._slope)]))
            self._categories.add(*both)
            self._neighbours.add(_neighbour_products(a) - _neighbour_products(b))

    @property
    def is_random(self) -> bool:
        return any(each.any() for each in (*self._moves, *self._stirs))

    def kept(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self._kept[0]), np.array(self._kept[1])

    def kept_scores(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The kept draws on a scale that heavy tails do not spoil, and the rounding slack on that scale."""
        a, b = self.kept()
        allowed = self._allowed.reshape(-1)[self._picks]
        low, centre, high = np.quantile(np.concatenate([a, b]), [0.05, 0.5, 0.95], axis=0)
        scale = np.maximum((high - low) / 2, np.maximum(_CLIP * allowed, 1e-300))
        return (a.clip(low, high) - centre) / scale, (b.clip(low, high) - centre) / scale, allowed / scale

    def largest_gap(self) -> float:
        """The Kolmogorov-Smirnov distance of the worst kept element, with rounding forgiven."""
        gap = 0.0
        columns = (np.sort(side.T) for side in self.kept())
        for a, b, allowed in zip(*columns, self._allowed.reshape(-1)[self._picks]):
            for one, other in ((a, b), (b, a)):
                ahead = np.arange(1, len(one) + 1) - np.searchsorted(other, one + allowed, "right")
                gap = max(gap, ahead.max() / len(one))
        return float(gap)

    def problem(self, alpha: float) -> str:
        """How the two sides differ, or nothing. Each test raises a false alarm with a chance of `alpha`."""
        runs = self._place.count
        tables = ([[n, runs - n] for n in counts] for counts in self._special if counts.any())
        if any(stats.fisher_exact(table)[1] < alpha for table in tables):
            return "NaN or infinity among the draws, unlike PyTorch"
        for side, problem in enumerate((_FROZEN, _EXTRA)):
            stirs = int(self._stirs[side][~self._ever_changed[1 - side]].max(initial=0))
            if stirs and stats.hypergeom.pmf(stirs, 2 * runs, stirs, runs) * self._slack.size < alpha:
                return problem
        model_moves, file_moves = self._moves
        # Elements that move on neither side are deterministic; a rare event cannot keep that up.
        stuck_apart = (model_moves + file_moves == 0) & (np.abs(self._origin[0] - self._origin[1]) > self._allowed)
        if stuck_apart.any() and stuck_apart.size * 4.0**-runs < alpha:
            return f"{stuck_apart.sum()} values that are not random differ"
        problem = self._differs(alpha, float(self._slack.mean()))
        if problem and (model_moves[file_moves == 0] > runs / 10).any():
            return _FROZEN
        if problem and (file_moves[model_moves == 0] > runs / 10).any():
            return _EXTRA
        return problem

    def _differs(self, alpha: float, slack: float) -> str:
        """The first of centre, sharing, spread and shape in which the draws differ, or nothing."""
        runs, (a, b, kept_slack) = self._place.count, self.kept_scores()
        sizes = np.abs(a).mean(1) - np.abs(b).mean(1)
        size_p = min(self._size.p_value(self._slack), p_value(sizes.sum(), (sizes**2).sum(), kept_slack.mean() * runs))
        gap_p = stats.kstwobign.sf(self.largest_gap() * (runs / 2) ** 0.5) * len(self._picks)
        if min(self._place.p_value(self._slack), self._shift.p_value(slack), self._apart_p_value()) < alpha:
            return "the draws are centred elsewhere"
        if self._neighbours.p_value(2 * slack) < alpha and size_p > alpha:
            return _SHARED
        if size_p < alpha:
            return "the draws are spread differently"
        if min(gap_p, self._whole.p_value(slack)) < alpha:
            return "the distribution differs"
        return self._categories.problem(*self.kept(), alpha)

    def _apart_p_value(self) -> float:
        """Whether all of an element's draws lie to one side of the model's, which few runs can show."""
        model = np.array([*self._kept_pilot, *self._kept[0]])
        file = np.array(self._kept[1])
        gap = np.maximum(file.min(0) - model.max(0), model.min(0) - file.max(0))
        is_apart = (gap > self._allowed.reshape(-1)[self._picks]).any()
        if not is_apart:
            return 1.0
        return 2 * len(self._picks) / math.comb(len(model) + len(file), len(file))


def _summary(scores: np.ndarray) -> np.ndarray:
    sizes = np.abs(scores)
    return np.array([scores.mean(), sizes.mean(), abs(scores.mean()), (sizes**2).mean() / (2 * _CLIP)])


def _neighbour_products(scores: np.ndarray) -> np.ndarray:
    """For each axis, how alike neighbours along it are. This sees sharing in outputs of any size."""
    along = (np.moveaxis(scores, axis, 0) for axis in range(scores.ndim) if scores.shape[axis] > 1)
    return np.array([(each[1:] * each[:-1]).mean() for each in along])


def _sharing_p_value(one: _Output, other: _Output) -> float:
    """Whether every pair of kept elements varies together as it does in the model."""
    (a1, b1, slack1), (a2, b2, slack2) = one.kept_scores(), other.kept_scores()
    total = a1.T @ a2 - b1.T @ b2
    squares = (a1**2).T @ a2**2 + (b1**2).T @ b2**2 - 2 * (a1 * b1).T @ (a2 * b2)
    return p_value(total, squares, 2 * len(a1) * np.add.outer(slack1, slack2) + 1e-6)


@dataclass(frozen=True)
class Sampler:
    """Compares the model and the file on one input."""

    number: int
    names: list[str]
    model: Run
    file: Run
    tolerance: Tolerance
    runs: int
    alpha: float
    by_value: Callable[[int, torch.Tensor, torch.Tensor], Check]  # for an output that never changes

    def compare(self) -> list[Check]:
        """Outputs that turn out never to change are compared by value."""
        try:
            return self._compare(self.model(), self.file())
        except _RandomShape as found:
            model, file = (functools.partial(_described, run, found.args[0]) for run in (self.model, self.file))
            return replace(self, model=model, file=file).compare()

    def _run_model(self, like: list[torch.Tensor]) -> list[torch.Tensor]:
        outputs = self.model()
        for position, (output, earlier) in enumerate(zip(outputs, like)):
            if output.shape != earlier.shape:
                raise _RandomShape(position)
        return outputs

    def _compare(self, want: list[torch.Tensor], got: list[torch.Tensor]) -> list[Check]:
        failed = [compare_form(self.number, *each) for each in zip(self.names, want, got)]
        outputs = {i: _Output(want[i], got[i], self.tolerance) for i, check in enumerate(failed) if check is None}
        for _ in range(_PILOT_RUNS):
            tensors = self._run_model(want)
            for i, output in outputs.items():
                output.learn(tensors[i])
        for output in outputs.values():
            output.calibrate()

        runs = self.runs if outputs else 0
        for _ in tqdm(range(runs), f"verify input {self.number}", leave=False, disable=None, unit="run"):
            for i, pair in enumerate(zip(self._run_model(want), self.file())):
                failed[i] = failed[i] or compare_form(self.number, self.names[i], *pair)
                if failed[i] is None:
                    outputs[i].add(pair)

        random = {i: output for i, output in outputs.items() if failed[i] is None and output.is_random}
        problems = self._problems(random)
        checks = []
        for i, name in enumerate(self.names):
            if i in random:
                check = Check(self.number, name, not problems[i], problems[i], True, random[i].largest_gap())
                checks.append(replace(check, compared_by=BY_DISTRIBUTION))
            else:
                checks.append(failed[i] or self.by_value(i, want[i], got[i]))
        return checks

    def _problems(self, random: dict[int, _Output]) -> dict[int, str]:
        """The problem of each random output, alone or in the noise that it shares with another."""
        alpha = self.alpha / (_TESTS_PER_OUTPUT * max(len(random), 1))
        problems = {i: output.problem(alpha) for i, output in random.items()}
        for i, j in itertools.combinations_with_replacement(random, 2):
            if not problems[i] and not problems[j] and _sharing_p_value(random[i], random[j]) < alpha / len(random):
                if i == j:
                    problems[j] = _SHARED
                else:
                    problems[j] = f"noise is shared with {self.names[i]} differently than in PyTorch"
        return problems


class _RandomShape(Exception):
    """The output at the given position changes shape from run to run."""


def _described(run: Run, position: int) -> list[torch.Tensor]:
    """Replace an output of random shape with its size, mean and mean magnitude."""
    outputs = run()
    x = outputs[position].double()
    count = max(x.numel(), 1)
    outputs[position] = torch.tensor([x.numel(), x.sum() / count, x.abs().sum() / count], dtype=torch.float32)
    return outputs
