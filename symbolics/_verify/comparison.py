"""Comparing the model and the file on one input, by the strongest test that the file allows."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch

from onnxscript_ops._interface import UnsupportedError

from . import rounding
from .calls import Call
from .eager import Eager, Mode, Outputs, are_equal
from .feeds import Feed
from .file import FileFailure
from .result import BY_DISTRIBUTION, Check
from .runtime import Run
from .seeds import over_all_seeds
from .ties import Ties
from .values import Tolerance, compare_output

if TYPE_CHECKING:
    from .noise import Noise, Noises

_MOST_SEEDS, _FEWEST_SEEDS, _ENOUGH_ELEMENTS = 20, 3, 4096
_ENOUGH_RUNS, _ENOUGH_DRAWS = 100, 10_000
_MODELS_OWN_CHECKS = (RuntimeError, ValueError, AssertionError, NotImplementedError)


@dataclasses.dataclass(frozen=True)
class Sides:
    """The model and the file, and how strictly they are compared."""

    eager: Eager
    run_file: Run
    noises: Noises | None  # None for a file that is sure not to draw
    output_names: Sequence[str]
    tolerance: Tolerance
    runs: int


class Comparison:
    """`number` is the input's, and `alpha` the chance of a false alarm that it may take."""

    def __init__(self, sides: Sides, number: int, call: Call, feed: Feed, alpha: float) -> None:
        self.sides = sides
        self.call = call
        self.feed = feed
        self._number = number
        self._alpha = alpha
        self._tolerance = sides.tolerance
        self.notes: list[str] = []
        self.noises_tried: list[Noise] = []  # under which the comparisons by value were made

    def checks(self) -> list[Check]:
        try:
            return self._checks()
        except FileFailure as failure:
            self.noises_tried = self.noises_tried[:-1]
            return [Check(self._number, "all", False, str(failure))]

    def _checks(self) -> list[Check]:
        """Compare by value, under the same noise if the model draws, and by distribution if that cannot be done."""
        noises = self.sides.noises
        obstacle = noises.obstacle if noises else "it has no record of its draws"
        if noises and not obstacle:
            from .._finish.recorded import Misfit

            try:
                return self._under_noise(noises)
            except (Misfit, UnsupportedError) as error:
                obstacle = f"its record of draws does not fit: {str(error).rstrip('.')}"
                self.noises_tried = []
        want, draws = self.sides.eager.run_and_watch(self.call)
        got = self._run_freely()
        if not draws and not (noises and noises.has_draws):
            return self._by_value(want, got, None)
        checks = self._by_distribution(lambda: self._run_model(None), self._names(want, got))
        sizes = [output.numel() for output, check in zip(want, checks) if check.compared_by == BY_DISTRIBUTION]
        if sizes:
            self.notes += notes_on_distributions(obstacle, self.sides.runs, min(sizes))
        return checks

    def _run_model(self, noise: Noise | None, *modes: Mode) -> Outputs:
        replaying = [noise.replayed()] if noise else []
        return self.sides.eager.run(self.call, *replaying, *modes)

    def _run_file(self, noise: Noise) -> Outputs:
        assert self.sides.noises is not None
        return self._tolerance.widened(self.sides.noises.run(self.feed, noise))

    def _run_freely(self) -> Outputs:
        """With the file's own noise, or with new noise if it takes that as inputs."""
        if self.sides.noises and self.sides.noises.added:
            return self._run_file(self._fresh_noise())
        return self._tolerance.widened(self.sides.run_file(self.feed))

    @functools.cached_property
    def _fresh_noise(self) -> Callable[[], Noise]:
        """Noise in the shapes that the model drew once, with no more eager runs."""
        from .noise import Noise

        first = Noise(0)
        with contextlib.suppress(UnsupportedError):  # a file that takes a seed needs no shapes
            self._run_model(first)
        seeds = itertools.count(_MOST_SEEDS)
        return lambda: first.like(next(seeds))

    def _names(self, want: Outputs, got: Outputs) -> Sequence[str]:
        return names_of_outputs(self.sides.output_names, want, got)

    # By value

    def _by_value(self, want: Outputs, got: Outputs, noise: Noise | None) -> list[Check]:
        """A first miss is compared again, with room for eager's own rounding, and then with ties broken as in ONNX."""
        checks = self._compare(want, got, [0.0] * len(want))
        if all(check.ok for check in checks):
            return checks
        allowances: Sequence[np.ndarray | float] = [0.0] * len(want)
        is_a_near_miss = any(not check.ok and check.tolerance is not None for check in checks)
        if is_a_near_miss and self._tolerance.atol is None:
            allowances = self._allowances(want, noise)
            checks = self._compare(want, got, allowances)
        if all(check.ok for check in checks):
            return checks
        return self._with_ties_broken(checks, want, got, noise, allowances)

    def _compare(self, want: Outputs, got: Outputs, allowances: Sequence[np.ndarray | float]) -> list[Check]:
        rows = zip(self._names(want, got), want, got, allowances)
        return [compare_output(self._number, name, a, b, self._tolerance, more) for name, a, b, more in rows]

    def _allowances(self, want: Outputs, noise: Noise | None) -> list[np.ndarray]:
        """How far each output moves in eager runs with other rounding, or with the noise nudged."""
        precision = self._tolerance.precision
        others: list[Outputs] = []
        with contextlib.suppress(*_MODELS_OWN_CHECKS):
            for seed in (0, 1):
                others.append(self._run_model(_same(noise), rounding.OtherRounding(seed, precision).mode))
        nudged: list[Outputs] = []
        if noise:
            step = self._nudge(want)
            nudged = [self._run_model(dataclasses.replace(noise, nudge=nudge)) for nudge in (step, -step)]
        return [
            rounding.allowance(output, [run[at] for run in others], [run[at] for run in nudged], precision)
            for at, output in enumerate(want)
        ]

    def _nudge(self, want: Outputs) -> float:
        """As much as rounding can move a probability."""
        tensors = (*want, *self.sides.eager.parameters(), *self.call.tensors())
        return max([2.0**-18, *(self._tolerance.step(each.dtype) for each in tensors)])

    def _with_ties_broken(
        self,
        checks: list[Check],
        want: Outputs,
        got: Outputs,
        noise: Noise | None,
        allowances: Sequence[np.ndarray | float],
    ) -> list[Check]:
        """The checks pass if ONNX's way to break ties is all that differs. Otherwise they tell where ties matter."""
        as_in_onnx = Ties(lowest_index_first=True)
        the_other_way = Ties(lowest_index_first=False)
        try:
            first = self._run_model(_same(noise), as_in_onnx.mode)
            if not as_in_onnx.operators:
                return checks
            last = self._run_model(_same(noise), the_other_way.mode)
        except _MODELS_OWN_CHECKS:
            return checks
        operators = " and ".join(as_in_onnx.operators)
        if [each.shape for each in first] == [each.shape for each in want]:
            settled = self._compare(first, got, allowances)
            if all(check.ok for check in settled):
                self.notes.append(f"PyTorch's {operators} met a tie, and the file takes another of the equal elements.")
                return settled
        told = []
        for check, one, other in zip(checks, first, last):
            if not check.ok and not are_equal([one], [other]):
                check = check.failing(f"it hangs on how a tie in {operators} is broken")
            told.append(check)
        return told

    # By value, under the same noise

    def _under_noise(self, noises: Noises) -> list[Check]:
        """Give both sides the same noise, for a few seeds. Raises `Misfit` if the record does not fit the model."""
        from .._finish.recorded import Misfit
        from .noise import Noise

        rows: list[list[Check]] = []
        wants: list[Outputs] = []
        gots: list[Outputs] = []
        has_failed = False
        while not has_failed and _wants_another_seed(wants):
            noise = Noise(len(wants))
            self.noises_tried.append(noise)
            wants.append(self._run_model(noise))
            gots.append(self._run_file(noise))
            rows.append(self._by_value(wants[-1], gots[-1], noise))
            has_failed = not all(check.ok for check in rows[-1])
        if has_failed:
            if not are_equal(wants[-1], self._run_model(_same(noise))):
                raise Misfit("the model also draws outside PyTorch")
            if not noises.added and not noises.has_draws_in_bodies and len(noise.draws) != len(noises.entries):
                raise Misfit(f"it lists {len(noises.entries)} draw(s), and the model makes {len(noise.draws)}")

        if len(wants) == 1:  # a second seed tells which outputs are random, and how a wrong one differs
            second = Noise(1)
            wants.append(self._run_model(second))
            gots.append(self._run_file(second))
        checks = [over_all_seeds(*columns, self._tolerance) for columns in zip(zip(*rows), zip(*wants), zip(*gots))]
        if all(check.ok for check in checks) and not noises.added:
            checks += self._checks_of_draws(noises, [check.output for check in checks])
        return checks

    def _checks_of_draws(self, noises: Noises, names: Sequence[str]) -> list[Check]:
        """Only those that fail. Draws in a body cannot be read, so the file is compared with its cut copy."""
        if not noises.has_draws_in_bodies:
            return noises.checks_of_draws(self._number, self.feed, self.sides.runs, self._alpha)
        found = self._by_distribution(lambda: self._run_file(self._fresh_noise()), names)
        return [dataclasses.replace(each, output=f"draws of {each.output}") for each in found if not each.ok]

    # By distribution

    def _by_distribution(self, reference: Callable[[], Outputs], names: Sequence[str]) -> list[Check]:
        """Sample both sides many times. An output that turns out not to be random is compared by value."""
        from .distributions import Sampler  # scipy is slow to import

        def by_value(at: int, want: torch.Tensor, got: torch.Tensor) -> Check:
            check = compare_output(self._number, names[at], want, got, self._tolerance)
            if check.ok or self._tolerance.atol is not None:
                return check
            precision = self._tolerance.precision
            others = [self._run_model(None, rounding.OtherRounding(seed, precision).mode)[at] for seed in (0, 1)]
            allowance = rounding.allowance(want, others, [], precision)
            return compare_output(self._number, names[at], want, got, self._tolerance, allowance)

        strictness = self._tolerance, self.sides.runs, self._alpha
        return Sampler(self._number, list(names), reference, self._run_freely, *strictness, by_value).compare()


def names_of_outputs(in_the_file: Sequence[str], want: Outputs, got: Outputs) -> Sequence[str]:
    if len(want) != len(got):
        raise FileFailure(f"PyTorch gives {len(want)} outputs, the file {len(got)}")
    if len(in_the_file) != len(got):  # a sequence has been flattened
        return [str(place) for place in range(len(got))]
    return in_the_file


def _same(noise: Noise | None) -> Noise | None:
    """For another run, which must not overwrite the draws of the first."""
    if noise is None:
        return None
    return dataclasses.replace(noise)


def _wants_another_seed(runs: Sequence[Outputs]) -> bool:
    if len(runs) < _FEWEST_SEEDS:
        return True
    smallest = min((output.numel() for output in runs[0] if output.numel()), default=0)
    return len(runs) < _MOST_SEEDS and smallest * len(runs) < _ENOUGH_ELEMENTS


def notes_on_distributions(obstacle: str, runs: int, smallest_output: int) -> list[str]:
    notes = [f"The file was compared by distribution, not by value, because {obstacle}."]
    enough = max(_ENOUGH_RUNS, -(-_ENOUGH_DRAWS // max(smallest_output, 1)))
    if runs < enough:
        notes.append(f"{runs} runs are too few to tell more than gross errors; use {enough} or more.")
    return notes
