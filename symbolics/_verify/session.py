"""One call of `verify` on a model: every input, the resized ones, and the notes."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import torch

from onnxscript_ops._interface import first_line, structure

from . import calls, precision
from .calls import Call
from .comparison import Comparison, Sides
from .eager import Eager, Outputs
from .feeds import Feed, Places, feed_of, find_places
from .file import FileFailure, OnnxFile
from .options import FALSE_ALARMS, Options
from .resize import Resizer, affordable_growth
from .result import Check, Location, Verification
from .runtime import OnnxRuntime, through
from .seeding import seeds_itself

if TYPE_CHECKING:
    from .noise import Noises

_GROWTH_BY_DISTRIBUTION = 4  # where each input is run a thousand times


def verify_against_a_model(
    model: object,
    file: OnnxFile,
    all_inputs: Sequence[object],
    kwargs: Mapping[str, object],
    runtime: OnnxRuntime | None,
    options: Options,
) -> Verification:
    """`runtime` is None with the caller's own runner."""
    eager = Eager(model, [each.name for each in file.inputs])
    given = calls.parse(eager.model, all_inputs, kwargs)
    with eager.isolated(given):
        return _Session(eager, file, runtime, options, given[0]).verify(given)


class _Session:
    def __init__(
        self, eager: Eager, file: OnnxFile, runtime: OnnxRuntime | None, options: Options, first: Call
    ) -> None:
        self._eager = eager
        self._file = file
        self._runtime = runtime
        self._options = options
        self._notes: list[str] = []
        if options.runner is not None:
            self._run = through(options.runner, file)
        else:
            assert runtime is not None
            self._run = runtime.open(file)
        self._noises = self._noises_of(first)
        added = self._noises.added if self._noises else []
        self._inputs = [each for each in file.inputs if each not in added]

    def verify(self, given: Sequence[Call]) -> Verification:
        all_places = [self._places(call) for call in given]
        outputs = [self._eager_outputs(number, call) for number, call in enumerate(given)]
        sides = self._sides(given[0])
        fed = [(call, feed_of(call, places)) for call, places in zip(given, all_places)]
        if self._options.resize:
            fed += self._resized(given[0], all_places[0], outputs[0], first_number=len(fed))

        alpha = FALSE_ALARMS / len(fed)
        comparisons = [Comparison(sides, number, call, feed, alpha) for number, (call, feed) in enumerate(fed)]
        results = [comparison.checks() for comparison in comparisons]
        checks = [check for own in results for check in own]
        if all(check.ok for check in checks):
            checks += self._checks_of_frozen_arguments(given[0], all_places[0])
        self._notes += [note for comparison in comparisons for note in comparison.notes]
        self._note_the_coverage(comparisons)

        location = None
        failures = (pair for pair in zip(comparisons, results) if not all(check.ok for check in pair[1]))
        failed = next(failures, None)
        if failed:
            if self._options.locate:
                location = self._locate(*failed)
            if getattr(self._eager.model, "training", False):
                self._notes.append(
                    "The model is in train mode. If the file was exported in eval mode, call model.eval() first."
                )
        return Verification(tuple(checks), self._file.checker_error, tuple(dict.fromkeys(self._notes)), location)

    def _noises_of(self, call: Call) -> Noises | None:
        if not self._file.draws and not any(each.name.startswith("noise_") for each in self._file.inputs):
            return None
        from .noise import Noises  # onnx-ir is slow to import

        return Noises(self._file, self._run, self._runtime, len(call.tensors()))

    def _places(self, call: Call) -> Places:
        def matters(leaf: structure.Leaf) -> bool:
            return self._eager.is_moved_by(call, leaf) is not False

        return find_places(call, self._inputs, self._options.input_names, matters)

    def _eager_outputs(self, number: int, call: Call) -> Outputs:
        try:
            return self._eager.run(call)
        except Exception as error:
            cause = f"{type(error).__name__}: {first_line(error)}"
            raise ValueError(f"the model fails on input {number}: {cause}") from error

    def _sides(self, call: Call) -> Sides:
        coarser = precision.precision_beside_a_model(self._file, self._eager, call)
        if coarser is not None:
            self._notes.append(precision.note_on(coarser))
        if self._noises and not self._noises.obstacle and seeds_itself(self._eager, call):
            self._noises.obstacle = "the model seeds its own generator, while the file draws afresh"
        tolerance = dataclasses.replace(self._options.tolerance, precision=coarser)
        return Sides(self._eager, self._run, self._noises, self._file.output_names, tolerance, self._options.runs)

    def _resized(self, call: Call, places: Places, outputs: Outputs, first_number: int) -> list[tuple[Call, Feed]]:
        """More calls at other sizes, each with its feed for the file."""
        feed = feed_of(call, places)
        self._eager.run(call)
        counters = [path for path in self._eager.counters if path not in places.values()]
        call_for = functools.partial(_resized_call, call, places, counters)
        elements = sum(tensor.numel() for tensor in (*call.tensors(), *outputs))
        growth = affordable_growth(elements, sum(weight.numel() for weight in self._eager.parameters()))
        if self._noises and self._noises.obstacle and self._eager.run_and_watch(call)[1]:
            growth = _GROWTH_BY_DISTRIBUTION

        resizer = Resizer(
            self._inputs, feed, lambda own: self._eager.accepts(call_for(own)), growth, self._options.axes
        )
        found = list(resizer.resized())
        self._notes += resizer.notes(found, first_number)
        return [(call_for(each.feed), each.feed) for each in found]

    def _checks_of_frozen_arguments(self, call: Call, places: Places) -> list[Check]:
        """A file that holds the example's values in the place of an input agrees on the example alone."""
        fed = {id(leaf.item) for leaf in structure.tensors_in(feed_of(call, places))}
        checks = []
        for leaf in structure.tensors_in(call.passed):
            if id(leaf.item) not in fed and self._eager.is_moved_by(call, leaf):
                checks.append(Check(0, "all", False, f"the model reads `{leaf.name}`, and the file has no such input"))
        return checks

    def _note_the_coverage(self, comparisons: Sequence[Comparison]) -> None:
        """Note what the inputs have left untried: dynamic axes, sides of an If, a provider's kernels."""
        untried = []
        for each in self._inputs:
            shapes = [getattr(comparison.feed[each.name], "shape", ()) for comparison in comparisons]
            for axis, size in enumerate(each.shape):
                if not isinstance(size, int) and len({shape[axis : axis + 1] for shape in shapes}) == 1:
                    untried.append(f"{each.name}[{axis}]")
        if untried:
            self._notes.append(f"The file has dynamic axes, but only one size was tried for {', '.join(untried)}.")
        if self._runtime is None:
            return
        if "If" in self._file.operators and (note := self._note_on_sides(comparisons, self._runtime)):
            self._notes.append(note)
        if "CPUExecutionProvider" not in self._runtime.names:
            self._notes.append(
                f"ONNX Runtime runs on the CPU any node that {self._runtime.names[0]} has no kernel for."
            )

    def _note_on_sides(self, comparisons: Sequence[Comparison], runtime: OnnxRuntime) -> str:
        """Which sides of the file's branches the inputs have taken, with the noise that they were run on."""
        from .sides import note_on_sides

        noises = self._noises
        if noises is None or not all(comparison.noises_tried for comparison in comparisons):
            if noises and noises.added:
                return ""
            feeds = [comparison.feed for comparison in comparisons]
            return note_on_sides(self._file, self._file.editable(), feeds, runtime)
        feeds = [noises.feed(each.feed, noise) for each in comparisons for noise in each.noises_tried]
        return note_on_sides(self._file, noises.editable(), feeds, runtime)

    def _locate(self, comparison: Comparison, checks: Sequence[Check]) -> Location | None:
        from .locate import locate

        found: Location | str = "a runner gives only the file's outputs; leave it out to look inside"
        if self._runtime is not None:
            try:
                found = locate(comparison, checks, self._file, self._runtime)
            except FileFailure:
                found = "the file does not run on that input"
        if isinstance(found, Location):
            return found
        self._notes.append(f"The mismatch cannot be located: {found}.")
        return None


def _resized_call(call: Call, places: Places, counters: Sequence[structure.Path], feed: Feed) -> Call:
    """A counter that equals the size of a tensor beside it, as the length of a cache does, follows that size."""
    old = {leaf.path: leaf.item for leaf in call.leaves()}
    tensors = {places[name]: each for name, each in feed.items() if isinstance(each, torch.Tensor)}
    values: dict[structure.Path, object] = dict(tensors)
    for counter in counters:
        beside = [path for path in tensors if path[: len(counter) - 1] == counter[:-1]]
        for path in beside:
            for before, after in zip(old[path].shape, tensors[path].shape):
                if before == old.get(counter) and after != before:
                    values[counter] = after
    return call.with_values(values)
