"""Comparing a file with the one that it was made from."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import re
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from .._finish.recorded import Misfit
from .._replay import stream
from . import precision, rounding
from .calls import with_tensors_for_arrays
from .comparison import names_of_outputs, notes_on_distributions
from .eager import Outputs, are_equal
from .feeds import Feed
from .file import FileFailure, Input, OnnxFile
from .noise import Noises
from .options import FALSE_ALARMS, Options
from .parting import exposing, first_parting
from .resize import Resizer, affordable_growth
from .result import BY_DISTRIBUTION, Check, Location, Verification
from .runtime import OnnxRuntime, Run, through
from .seeded_copies import SeededCopy, noise_by_declared_shapes, seeded_copies
from .seeds import over_all_seeds
from .values import compare_output

_SEEDS = 3
_NOISE_INPUT = re.compile(r"noise_(\d+)")
_UNRELIABLE = {"Bernoulli", "Dropout"}  # ONNX Runtime inverts the one, and may delete the other
_REFERENCE = "the first file"


def verify_against_a_file(
    first_path: str,
    second: OnnxFile,
    all_inputs: Sequence[object],
    shared: Mapping[str, object],
    runtime: OnnxRuntime,
    options: Options,
) -> Verification:
    """Compare the second file with the first, which stands in for the model."""
    try:
        first = OnnxFile(first_path)
    except FileFailure as failure:
        raise ValueError(f"the first file is no reference: {failure}") from None
    pair = _Pair(first, second, runtime, options)
    feeds = [pair.feed_from(given, shared) for given in all_inputs]
    outputs = [pair.reference_outputs(number, feed) for number, feed in enumerate(feeds)]
    if options.resize:
        tensors = [*outputs[0], *(each for each in feeds[0].values() if isinstance(each, torch.Tensor))]
        growth = affordable_growth(sum(map(torch.numel, tensors)), first.weight_count)
        resizer = Resizer(pair.inputs, feeds[0], pair.accepts, growth)
        resized = list(resizer.resized())
        pair.notes += resizer.notes(resized, first_number=len(feeds))
        feeds += [each.feed for each in resized]

    alpha = FALSE_ALARMS / len(feeds)
    checks = [check for number, feed in enumerate(feeds) for check in pair.checks(number, feed, alpha)]
    # The checks speak of PyTorch, which is the usual reference.
    checks = [dataclasses.replace(each, problem=each.problem.replace("PyTorch", _REFERENCE)) for each in checks]
    notes = tuple(dict.fromkeys(pair.notes))
    return Verification(tuple(checks), second.checker_error, notes, pair.location, _REFERENCE)


def _is_noise(wanted: Input, file: OnnxFile) -> bool:
    """An input that a noise mode has added, and not one of the model's own."""
    return not file.has_random_nodes and (wanted.name == stream.SEED_INPUT or bool(_NOISE_INPUT.fullmatch(wanted.name)))


class _Pair:
    """Feeds are by the first file's names."""

    def __init__(self, first: OnnxFile, second: OnnxFile, runtime: OnnxRuntime, options: Options) -> None:
        self._first = first
        self._second = second
        self._runtime = runtime
        self._options = options
        self.notes: list[str] = []
        self.location: Location | None = None
        self.inputs = [each for each in first.inputs if not _is_noise(each, first)]
        self._second_names = self._names_in_the_second()
        if options.runner:
            self._run_second = through(options.runner, second)
        else:
            self._run_second = runtime.open(second)

        coarser = precision.coarsest(first.computed_dtypes ^ second.computed_dtypes)
        self._tolerance = dataclasses.replace(options.tolerance, precision=coarser)
        if coarser in second.computed_dtypes:
            self.notes.append(precision.note_on(coarser))
        copies = seeded_copies(first, second)
        # A runner gets the file as it is.
        self._can_share_noise = copies is not None and (options.runner is None or copies[1].proto is second.proto)
        self._copies = copies or (SeededCopy(first, first.proto, []), SeededCopy(second, second.proto, []))

    def _names_in_the_second(self) -> dict[str, str]:
        """For each of its own inputs, the first file's name: the same, or else that in the same position."""
        own = [each.name for each in self.inputs]
        others = [each.name for each in self._second.inputs if not _is_noise(each, self._second)]
        if set(others) <= set(own):
            return dict(zip(others, others))
        is_in_order = all(a == b or (a not in others and b not in own) for a, b in zip(own, others))
        if len(own) != len(others) or not is_in_order:
            raise ValueError(f"the files take other inputs: ({', '.join(own)}) and ({', '.join(others)})")
        return dict(zip(others, own))

    def feed_from(self, given: object, shared: Mapping[str, object]) -> Feed:
        """One item of `inputs`, by the names of the first file's inputs."""
        names = [each.name for each in self.inputs]
        if isinstance(given, tuple):
            args = list(given)
        else:
            args = [given]
        by_name = dict(shared)
        if args and isinstance(last := args[-1], Mapping):
            by_name.update(last)
            del args[-1]
        feed = {**dict(zip(names, args)), **by_name}
        known = {each.name for file in (self._first, self._second) for each in file.inputs}
        if len(args) > len(names) or not set(names) <= set(feed) <= known:
            raise ValueError(f"the inputs do not fit the first file, which takes ({', '.join(names)})")
        return {name: with_tensors_for_arrays(each) for name, each in feed.items()}

    def reference_outputs(self, number: int, feed: Feed) -> Outputs:
        try:
            return self._run_reference(feed, seed=0)
        except FileFailure as failure:
            raise ValueError(f"the first file fails on input {number}: {failure}") from None

    def accepts(self, feed: Feed) -> bool:
        with contextlib.suppress(FileFailure):
            return self._run_reference(feed, seed=0) is not None
        return False

    # Running

    @functools.cached_property
    def _first_copy(self) -> Run:
        return self._runtime.open(self._first, self._copies[0].proto)

    @functools.cached_property
    def _second_copy(self) -> Run:
        is_unchanged = self._copies[1].proto is self._second.proto
        if is_unchanged:
            return self._run_second
        return self._runtime.open(self._second, self._copies[1].proto)

    def _feeds(self, feed: Feed, seed: int) -> tuple[Feed, Feed]:
        """For the two copies, with the noise of a seed. Noise that the caller gives wins."""
        first: Feed = {stream.SEED_INPUT: np.array(seed, np.int64), **feed}
        second = {**first, **{name: feed[own] for name, own in self._second_names.items()}}
        sides = [(self._copies[0], first), (self._copies[1], second)]
        for (taker, own_feed), (other, other_feed) in (sides, sides[::-1]):
            missing = [each.name for each in taker.file.inputs if each.name not in own_feed]
            if not missing:
                continue
            if self._can_share_noise and all(each.name in other_feed for each in other.file.inputs):
                own_feed.update(self._noise_of(other, other_feed, missing))
            else:
                own_feed.update(noise_by_declared_shapes(taker, missing, own_feed, seed))
        return first, second

    def _noise_of(self, copy: SeededCopy, feed: Feed, names: Sequence[str]) -> Feed:
        """The draws that a copy makes, for the other file's noise inputs of these names."""
        if all(name in feed for name in names):
            return {name: feed[name] for name in names}
        model = copy.editable()
        values = {value.name: value for node in model.graph for value in node.outputs}
        recorded = {stream.input_name(number): copy.entries[number].value for number, _ in copy.draws}
        if not all(recorded.get(name) in values for name in names):
            raise ValueError(f"the files' draws cannot be paired; give {', '.join(names)} among the inputs")
        run = self._runtime.open(copy.file, exposing(model, [values[recorded[name]] for name in names]))
        return dict(zip(names, run(feed)))

    def _run_reference(self, feed: Feed, seed: int) -> Outputs:
        return self._tolerance.widened(self._first_copy(self._feeds(feed, seed)[0]))

    # Comparing

    def checks(self, number: int, feed: Feed, alpha: float) -> list[Check]:
        try:
            return self._checks(number, feed, alpha)
        except FileFailure as failure:
            return [Check(number, "all", False, str(failure))]

    def _checks(self, number: int, feed: Feed, alpha: float) -> list[Check]:
        """Compare on one feed: under the same noise if the draws can be paired, and otherwise by distribution."""
        if not self._can_share_noise:
            return self._by_distribution(number, feed, alpha, "its draws cannot be given the first file's noise")
        has_noise = any(each.entries for each in self._copies) or len(self.inputs) < len(self._first.inputs)
        feeds = [self._feeds(feed, seed) for seed in range(_SEEDS if has_noise else 1)]
        wants = [self._tolerance.widened(self._first_copy(first)) for first, _ in feeds]
        gots = [self._tolerance.widened(self._second_copy(second)) for _, second in feeds]
        names = names_of_outputs(self._second.output_names, wants[0], gots[0])
        checks = [self._summary(number, *columns) for columns in zip(names, zip(*wants), zip(*gots))]
        failed = next((place for place, check in enumerate(checks) if not check.ok), None)
        if failed is None:
            return checks + self._checks_of_draws(number, feed, alpha, any(check.random for check in checks))
        if self._tolerance.precision and checks[failed].random:
            sampled = self._by_distribution(number, feed, alpha, "in 16 bits a draw near a threshold falls either way")
            if all(check.ok for check in sampled):
                return sampled
        if self.location is None and self._options.runner is None and len(self._second.output_names) == len(checks):
            with contextlib.suppress(FileFailure):
                self.location = first_parting(self._copies, feeds[0], failed, self._tolerance, self._runtime)
        return checks

    def _compare(self, number: int, name: str, want: torch.Tensor, got: torch.Tensor) -> Check:
        allowance = rounding.allowance_by_size(want, self._tolerance.precision)
        return compare_output(number, name, want, got, self._tolerance, allowance)

    def _summary(self, number: int, name: str, wants: Sequence[torch.Tensor], gots: Sequence[torch.Tensor]) -> Check:
        checks = [self._compare(number, name, want, got) for want, got in zip(wants, gots)]
        return over_all_seeds(checks, wants, gots, self._tolerance)

    def _checks_of_draws(self, number: int, feed: Feed, alpha: float, is_random: bool) -> list[Check]:
        """The copy has other draws than the file itself, which must run and be sound too."""
        if self._copies[1].proto is self._second.proto:
            return []
        own_feed = self._feeds(feed, seed=0)[1]
        runs = [self._run_second(own_feed) for _ in range(_SEEDS)]
        noises = Noises(self._second, self._run_second, self._runtime, len(self._second.inputs))
        with contextlib.suppress(Misfit):
            if not noises.obstacle and not noises.has_draws_in_bodies:
                return noises.checks_of_draws(number, own_feed, self._options.runs, alpha)
        may_be_frozen = all(are_equal(runs[0], each) for each in runs[1:])
        if is_random and (may_be_frozen or self._second.operators & _UNRELIABLE):
            sampled = self._by_distribution(number, feed, alpha, "its own draws may be other than ONNX says")
            return [check for check in sampled if not check.ok]
        return []

    def _by_distribution(self, number: int, feed: Feed, alpha: float, obstacle: str) -> list[Check]:
        from .distributions import Sampler  # scipy is slow to import

        seeds = itertools.count(_SEEDS)

        def run_first() -> Outputs:
            return self._run_reference(feed, next(seeds))

        def run_second() -> Outputs:
            return self._tolerance.widened(self._run_second(self._feeds(feed, next(seeds))[1]))

        def by_value(place: int, want: torch.Tensor, got: torch.Tensor) -> Check:
            return self._compare(number, names[place], want, got)

        want = run_first()
        runs = self._options.runs
        names = list(names_of_outputs(self._second.output_names, want, run_second()))
        checks = Sampler(number, names, run_first, run_second, self._tolerance, runs, alpha, by_value).compare()
        sizes = [output.numel() for output, check in zip(want, checks) if check.compared_by == BY_DISTRIBUTION]
        if sizes:
            self.notes += notes_on_distributions(obstacle, runs, min(sizes))
        return checks
