"""Comparing the model and the file on one input, by the strongest test that the file allows."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from onnxscript_ops._interface import UnsupportedError

from . import rounding
from .calls import Call, tensors_in
from .eager import Eager, are_equal
from .file import FileFailure
from .result import BY_DISTRIBUTION, UNDER_NOISE, Check
from .runtime import Run
from .values import Tolerance, as_array, compare_form, compare_values

if TYPE_CHECKING:
    from .noise import Noise, Noises

Outputs = list[torch.Tensor]

_MOST_EAGER_RUNS, _RUNS_FOR_ROUNDING = 30, 4
_FEWEST_SEEDS, _ENOUGH_ELEMENTS = 3, 4096
_VARIATION = 0.02  # by how much the effect of the noise may differ, beside rounding
_ENOUGH_RUNS, _ENOUGH_DRAWS = 100, 10_000


@dataclasses.dataclass
class Comparison:
    eager: Eager
    run_file: Run
    noises: Noises | None  # None for a file that is sure not to draw
    output_names: Sequence[str]
    tolerance: Tolerance
    runs: int
    alpha: float
    number: int
    call: Call
    feed: Mapping[str, Any]
    notes: list[str] = dataclasses.field(default_factory=list)
    noise: Noise | None = None  # under which the last comparison by value was made
    _eager_runs: int = 0

    def checks(self) -> list[Check]:
        try:
            return self._checks()
        except FileFailure as failure:
            return [Check(self.number, "all", False, str(failure))]

    def _checks(self) -> list[Check]:
        obstacle = self.noises.obstacle if self.noises else "it has no record of its draws"
        if self.noises and not obstacle:
            from .cuts import Misfit

            try:
                return self._under_noise(self.noises)
            except (Misfit, UnsupportedError) as error:
                obstacle, self.noise = f"its record of draws does not fit: {error}", None
        want, draws = self.eager.run_and_watch(self.call)
        got = self._run_freely()
        if not draws and not self.noises:
            return self._by_value(want, got, None)
        checks = self._by_distribution(lambda: self.eager.run(self.call), self._names(want, got))
        if sizes := [each.numel() for each, check in zip(want, checks) if check.compared_by == BY_DISTRIBUTION]:
            self.notes.append(f"The file was compared by distribution, not by value, because {obstacle}.")
            if self.runs < _ENOUGH_RUNS or self.runs * min(sizes) < _ENOUGH_DRAWS:
                enough = max(_ENOUGH_RUNS, -(-_ENOUGH_DRAWS // max(min(sizes), 1)))
                self.notes.append(f"{self.runs} runs are too few to tell more than gross errors; use {enough} or more.")
        return checks

    def _run_freely(self) -> Outputs:
        """With the file's own noise, or with new noise if it takes that as inputs."""
        if not (self.noises and self.noises.added):
            return self.run_file(self.feed)
        return self.noises.run(self.feed, self._fresh_noise())

    @functools.cached_property
    def _fresh_noise(self) -> Callable[[], Noise]:
        """Noise in the shapes that the model drew once, with no more eager runs."""
        from .noise import Noise

        self.eager.run(self.call, (first := Noise(0)).replayed())
        seeds = itertools.count(_MOST_EAGER_RUNS)
        return lambda: first.like(next(seeds))

    def _names(self, want: Outputs, got: Outputs) -> Sequence[str]:
        if len(want) != len(got):
            raise FileFailure(f"PyTorch gives {len(want)} outputs, the file {len(got)}")
        return self.output_names if len(self.output_names) == len(got) else [str(n) for n in range(len(got))]

    # By value

    def _run_model(self, noise: Noise | None, *modes: Any) -> Outputs:
        self._eager_runs += 1
        return self.eager.run(self.call, *([noise.replayed()] if noise else []), *modes)

    def _by_value(self, want: Outputs, got: Outputs, noise: Noise | None) -> list[Check]:
        def compare(allowances: Sequence[Any]) -> list[Check]:
            rows = zip(self._names(want, got), want, got, allowances)
            return [
                compare_form(self.number, name, a, b) or compare_values(self.number, name, a, b, self.tolerance, more)
                for name, a, b, more in rows
            ]

        checks = compare([0.0] * len(want))
        is_near_miss = any(not each.ok and each.tolerance is not None for each in checks)
        return compare(self._allowances(want, noise)) if is_near_miss and self.tolerance.atol is None else checks

    def _allowances(self, want: Outputs, noise: Noise | None) -> list[np.ndarray]:
        others, nudged = [], []
        with contextlib.suppress(
            RuntimeError, ValueError, AssertionError, NotImplementedError
        ):  # the model's own checks
            others = [self._run_model(noise and dataclasses.replace(noise), rounding.other_rounding(n)) for n in (0, 1)]
        if noise:
            step = self._nudge(want)
            nudged = [self._run_model(dataclasses.replace(noise, nudge=nudge)) for nudge in (step, -step)]
        return [
            rounding.allowance(each, [other[at] for other in others], [other[at] for other in nudged])
            for at, each in enumerate(want)
        ]

    def _nudge(self, want: Outputs) -> float:
        """As much as rounding can move a probability."""
        stored = self.eager.model.parameters() if isinstance(self.eager.model, torch.nn.Module) else ()
        tensors = (*want, *stored, *tensors_in(self.call.named))
        return max([2.0**-18, *(torch.finfo(each.dtype).eps for each in tensors if each.is_floating_point())])

    def _under_noise(self, noises: Noises) -> list[Check]:
        from .cuts import Misfit
        from .noise import Noise

        rows: list[list[Check]] = []
        runs: list[tuple[Outputs, Outputs]] = []
        while self._wants_another_seed(runs) and all(check.ok for row in rows for check in row):
            self.noise = noise = Noise(len(runs))
            want = self._run_model(noise)
            runs.append((want, noises.run(self.feed, noise)))
            rows.append(self._by_value(*runs[-1], noise))
        failed = not all(check.ok for check in rows[-1])
        if failed and not are_equal(want, self._run_model(dataclasses.replace(noise))):
            raise Misfit("the model also draws outside PyTorch")
        if failed and not noises.added and not noises.has_draws_in_bodies and len(noise.draws) != len(noises.entries):
            raise Misfit(f"it lists {len(noises.entries)} draw(s), and the model makes {len(noise.draws)}")

        if len(runs) == 1:  # a second seed tells which outputs are random, and how a wrong one differs
            runs.append((self._run_model(other := Noise(1)), noises.run(self.feed, other)))
        checks = [self._summary(at, column, runs) for at, column in enumerate(zip(*rows))]
        if all(check.ok for check in checks) and not noises.added:
            checks += self._checks_of_draws(noises, [check.output for check in checks])
        return checks

    def _wants_another_seed(self, runs: Sequence[tuple[Outputs, Outputs]]) -> bool:
        elements = min((each.numel() for each in runs[0][0] if each.numel()), default=0) * len(runs) if runs else 0
        has_room = self._eager_runs + 3 + _RUNS_FOR_ROUNDING <= _MOST_EAGER_RUNS
        return has_room and (len(runs) < _FEWEST_SEEDS or elements < _ENOUGH_ELEMENTS)

    def _summary(self, at: int, column: Sequence[Check], runs: Sequence[tuple[Outputs, Outputs]]) -> Check:
        """One output's worst check, over all seeds."""
        worst = max(column, key=lambda check: (not check.ok, check.tolerance or 0.0))
        wants, gots = ([run[side][at] for run in runs] for side in (0, 1))
        is_random = not all(are_equal([wants[0]], [each]) for each in wants[1:])
        is_open = worst.tolerance is not None and (not worst.ok or self.tolerance == Tolerance(None, None))
        if is_random and is_open and _varies_otherwise(wants, gots):
            problem = "; ".join(filter(None, (worst.problem, "the noise is spread otherwise, or has another effect")))
            worst = dataclasses.replace(worst, ok=False, problem=problem)
        elif is_random and is_open and not worst.ok:
            worst = dataclasses.replace(
                worst, problem=f"{worst.problem}; the draws are centred elsewhere, or others are picked"
            )
        return dataclasses.replace(worst, random=True, compared_by=UNDER_NOISE) if is_random else worst

    def _checks_of_draws(self, noises: Noises, names: Sequence[str]) -> list[Check]:
        """Only those that fail. Draws in a body cannot be read, so the file is compared with its cut copy."""
        if noises.has_draws_in_bodies:
            found = self._by_distribution(lambda: noises.run(self.feed, self._fresh_noise()), names)
            return [dataclasses.replace(each, output=f"draws of {each.output}") for each in found if not each.ok]
        from .draws import problem_with_draws

        kinds = [each.kind or "" for each in noises.entries if each.value]
        problem = problem_with_draws(noises.draws_alone(self.feed), kinds, self.runs, self.alpha)
        return [Check(self.number, "draws", False, problem, True, compared_by=BY_DISTRIBUTION)] if problem else []

    def _by_distribution(self, reference: Callable[[], Outputs], names: Sequence[str]) -> list[Check]:
        from .distributions import Sampler  # scipy is slow to import

        def by_value(at: int, want: torch.Tensor, got: torch.Tensor) -> Check:
            check = compare_values(self.number, names[at], want, got, self.tolerance)
            if check.ok or self.tolerance.atol is not None:
                return check
            others = [self._run_model(None, rounding.other_rounding(seed))[at] for seed in (0, 1)]
            return compare_values(
                self.number, names[at], want, got, self.tolerance, rounding.allowance(want, others, [])
            )

        return Sampler(
            self.number, list(names), reference, self._run_freely, self.tolerance, self.runs, self.alpha, by_value
        ).compare()


def _varies_otherwise(wants: Sequence[torch.Tensor], gots: Sequence[torch.Tensor]) -> bool:
    """Small noise on large values hides inside the tolerance, but not in the difference between two seeds."""
    if not wants[0].is_floating_point() or len({each.shape for each in (*wants, *gots)}) > 1:
        return False
    want, got = (np.array([as_array(each) for each in side]) for side in (wants, gots))
    with np.errstate(invalid="ignore"):
        effect, own = np.diff(want, axis=0), np.diff(got, axis=0)
        slack = _VARIATION * np.abs(effect) + 64 * torch.finfo(wants[0].dtype).eps * np.abs(want).max(0)
        is_moved = np.abs(effect) > slack
        return bool(is_moved.sum() >= 8 and (np.abs(effect - own) > slack)[is_moved].mean() > 0.5)
