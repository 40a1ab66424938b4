"""Finding out which numbers of a trace change with the input, by running its graph on shapes alone at other sizes."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch

from onnxscript_ops._interface import Shape, Sizes

from .. import private_torch
from . import facts, loop_markers, other_sizes
from .shape_run import UNKNOWN, Program, ShapeRun, Step

SIZED_BY_DATA = {
    f"aten::{name}"
    for name in "nonzero nonzero_numpy argwhere masked_select _unique _unique2 unique_dim unique_consecutive".split()
} | {"torchvision::nms", "aten::Int", "aten::ScalarImplicit"}
_COUNTS = (0, 1, 2**16)  # that are tried for a size that comes from the data


@dataclass(frozen=True)
class Inputs:
    """A traced graph's inputs, by position."""

    fed: Mapping[int, Mapping[int, str]]  # for each tensor that the caller passes, its dynamic axes and their names
    stored: Mapping[int, torch.Tensor]  # the values of the others


class Probe:
    """Knows all the graph's nodes, unless `nodes` are given. Then more may follow through `extend`."""

    def __init__(self, graph: torch.Graph, inputs: Inputs, nodes: Sequence[torch.Node] | None = None) -> None:
        self._graph = graph  # which must outlive its nodes
        graph_inputs = list(graph.inputs())
        fed = {graph_inputs[position]: axes for position, axes in inputs.fed.items()}
        stored = {graph_inputs[position]: tensor for position, tensor in inputs.stored.items()}
        self._program = Program(fed, stored)
        self._runs: dict[tuple[int | None, ...], ShapeRun] = {}
        self._from_data = set(fed)  # the values that hang on the elements of an input
        self._has_counts = False  # whether some size comes from the data
        self._has_rounds = False  # whether a loop's index is among those

        self.steps: dict[torch.Node, Step] = {}  # in program order
        self.from_sizes = {value for value, axes in fed.items() if axes}  # the values that hang on a dynamic size
        self.sizes = _example_sizes(fed)
        if nodes is None:
            nodes = list(facts.all_nodes(graph))
        self.extend(nodes)

    def extend(self, nodes: Sequence[torch.Node]) -> None:
        """Take in nodes that come after those known so far."""
        for node in nodes:
            kind = node.kind()
            if kind == "prim::Constant":  # most nodes are
                step = Step(node, kind, [], [node.output()], len(self.steps))
            else:
                step = Step(node, kind, facts.inputs_of(node), facts.outputs_of(node), len(self.steps))
            self.steps[node] = step
            if step.inputs:
                self._follow(step)
            self._program.add(step)

    def _follow(self, step: Step) -> None:
        """Note what a step's outputs hang on."""
        reads_data = step.kind not in facts.READS_NO_ELEMENTS and not self._from_data.isdisjoint(step.inputs)
        if reads_data or step.draws or step.kind == loop_markers.KIND:
            self._from_data.update(step.outputs)
        step.is_sized_by_data = reads_data and not self._from_data.isdisjoint(_inputs_that_set_sizes(step))
        if step.kind == loop_markers.KIND:
            step.is_sized_by_data = loop_markers.is_unknown(step.node)
            self._has_rounds = True
        self._has_counts |= step.is_sized_by_data
        step.varying_inputs = self.from_sizes.intersection(step.inputs)
        step.varies = step.is_sized_by_data or bool(step.varying_inputs)
        if step.varies:
            self.from_sizes.update(step.outputs)

    # The sizes that are tried

    def all_at_once(self, resize: other_sizes.Resize) -> Sizes:
        """Axes of different names must often be equal."""
        return {name: resize(size) for name, size in self.sizes.items()}

    @functools.cached_property
    def samples(self) -> list[Sizes]:
        """The example's sizes, then all axes changed together, and then each alone."""
        samples = [self.sizes, *map(self.all_at_once, (*other_sizes.USUAL, other_sizes.far_beyond))]
        if len(self.sizes) > 1:
            samples += [{**self.sizes, name: max(2 * size, 2)} for name, size in self.sizes.items()]
        return samples

    @functools.cached_property
    def samples_of_one(self) -> list[Sizes]:
        """All axes of size 1, and then each alone. Many graphs fail there, and only there is `len(x[:2])` not 2."""
        return [dict.fromkeys(self.sizes, 1), *({**self.sizes, name: 1} for name in self.sizes)]

    @functools.cached_property
    def uneven_samples(self) -> list[Sizes]:
        return list(map(self.all_at_once, other_sizes.UNEVEN))

    def with_one_other_remainder(self, names: Sequence[str]) -> list[Sizes]:
        others = ((name, size) for name in names for size in other_sizes.with_one_other_remainder(self.sizes[name]))
        return [{**self.sizes, name: size} for name, size in others]

    def smallest_samples(self, value: torch.Value) -> list[Sizes]:
        """The first two at which the graph gets as far as this value, if it does not at size 1.

        `n // (n // 8)` fails below 8, and is 8 both there and for every large size.
        """
        if self._is_reached(value, self.samples_of_one[0]) or not self._is_reached(value, self.sizes):
            return []
        largest = max(self.sizes.values(), default=0)
        rising = (dict.fromkeys(self.sizes, size) for size in other_sizes.rising_to(2 * largest))
        reaching = (sizes for sizes in rising if self._is_reached(value, sizes))
        return list(itertools.islice(reaching, 2))

    def _is_reached(self, value: torch.Value, sizes: Sizes) -> bool:
        with private_torch.not_tracing():
            return self._run_at(sizes, [value]).value(value) is not UNKNOWN

    @functools.cached_property
    def _extremes(self) -> list[Sizes]:
        """Each axis is huge in one of them, and small in another."""
        small = dict.fromkeys(self.sizes, 2)
        extremes: list[Sizes] = [{**small, name: other_sizes.far_beyond(size) + 1} for name, size in self.sizes.items()]
        if len(extremes) <= 1:
            extremes.append(small)
        return extremes

    def _change_every_axis(self, samples: Collection[Sizes]) -> bool:
        """A run in which an axis has the example's size says nothing about that axis."""
        return all(any(sizes[name] != size for sizes in samples) for name, size in self.sizes.items())

    def _run_at(self, sizes: Sizes, wanted: Iterable[torch.Value], count: int | None = None) -> ShapeRun:
        key = (count, *(sizes[name] for name in self.sizes))
        if key not in self._runs:
            self._runs[key] = ShapeRun(self._program, sizes, count)
        self._runs[key].compute(wanted)
        return self._runs[key]

    # Numbers

    def number_at(self, value: torch.Value, sizes: Sizes) -> float | None:
        """None where the graph fails at these sizes, or the number hangs on the data."""
        with private_torch.not_tracing():
            number = self._run_at(sizes, [value]).number(value)
            if number is UNKNOWN and self._has_counts:
                number = self._number_for_any_count(value, sizes)
        if isinstance(number, (int, float)):
            return number
        return None

    def _number_for_any_count(self, value: torch.Value, sizes: Sizes) -> object:
        """The width of `boxes[mask]` is the same however many boxes there are."""
        first, *others = [self._run_at(sizes, [value], count).number(value) for count in _COUNTS]
        if any(other != first for other in others):
            return UNKNOWN
        if self._has_rounds and any(self._follows_the_round(value, each) for each in self.samples):
            return UNKNOWN
        return first

    def _follows_the_round(self, value: torch.Value, sizes: Sizes) -> bool:
        """The last block of a loop is shorter than the others only at some sizes."""
        numbers = [self._run_at(sizes, [value], count).number(value) for count in _COUNTS]
        known = [each for each in numbers if each is not UNKNOWN]
        return any(each != known[0] for each in known)

    def static_number(self, value: torch.Value) -> float | None:
        """A quick answer for most sizes, from the fewest runs that give one. None if it takes more."""
        example = _size_in_the_example(value.node())
        if example is None or any(self.number_at(value, sizes) != example for sizes in self._extremes):
            return None
        if self.number_at(value, self.all_at_once(other_sizes.odd_at_every_level)) not in (example, None):
            return None
        all_ones = self.samples_of_one[0]
        if self.number_at(value, all_ones) == example:
            return example
        small = [*self.samples_of_one, *self.smallest_samples(value)]
        if all(self.number_at(value, sizes) in (example, None) for sizes in small):
            return example
        return None

    def varying(self, values: Iterable[torch.Value]) -> set[torch.Value]:
        """Those of `values` that hang on the input's elements, or are not seen to stay at every dynamic size."""
        asked = set(values)
        from_data = asked & self._from_data
        from_sizes_alone = (asked & self.from_sizes) - from_data
        return from_data | {value for value in from_sizes_alone if not self._stays(value)}

    def _stays(self, value: torch.Value) -> bool:
        """Whether a number is the example's at each sample that gives one, and those change every axis."""
        example = self.number_at(value, self.sizes)
        if example is None:
            return False
        agreeing = []
        for sizes in (*self.samples[1:], *self.samples_of_one, *self.smallest_samples(value)):
            number = self.number_at(value, sizes)
            if number is None:
                continue
            if number != example:
                return False
            agreeing.append(sizes)
        return self._change_every_axis(agreeing)

    # Shapes

    def run_everything(self) -> None:
        """After this, `static_sizes` and `sampled_shapes` do not look at the graph's nodes."""
        for sizes in self.samples:
            self._run_at(sizes, self.from_sizes)
        for value in self.from_sizes:
            self.smallest_samples(value)

    def sampled_shapes(self, first: torch.Value, second: torch.Value) -> list[tuple[torch.Size, torch.Size]]:
        """At each sample that gives both, if those change every axis."""
        tried = []
        pairs = []
        for sizes in self.samples:
            for pair in self._shapes_at(first, second, sizes, [None]):
                tried.append(sizes)
                pairs.append(pair)
        return pairs if self._change_every_axis(tried) else []

    def have_one_shape(self, first: torch.Value, second: torch.Value, but_for_axis: int | None = None) -> bool:
        """Whether they agree at each sample that gives both, and those change every axis."""
        agreeing = []
        for sizes in self.samples:
            pairs = self._shapes_at(first, second, sizes, [None]) or self._shapes_at(first, second, sizes, _COUNTS)
            if any(_without(one, but_for_axis) != _without(other, but_for_axis) for one, other in pairs):
                return False
            if pairs:
                agreeing.append(sizes)
        return self.sizes in agreeing and self._change_every_axis(agreeing)

    def _shapes_at(
        self, first: torch.Value, second: torch.Value, sizes: Sizes, counts: Iterable[int | None]
    ) -> list[tuple[torch.Size, torch.Size]]:
        """For each count at which both are known."""
        with private_torch.not_tracing():
            runs = (self._run_at(sizes, [first, second], count) for count in counts)
            pairs = ((run.value(first), run.value(second)) for run in runs)
            return [(one.shape, other.shape) for one, other in pairs if one is not UNKNOWN and other is not UNKNOWN]

    def static_sizes(self, value: torch.Value, example: Shape) -> Shape:
        """The example's shape, with None for each size that is not seen to stay the same."""
        if value not in self.from_sizes:
            return example
        tried = []
        shapes = []
        for sizes in (*map(self.all_at_once, other_sizes.USUAL), *self.smallest_samples(value)):
            result = self._run_at(sizes, [value]).value(value)
            if isinstance(result, torch.Tensor):
                tried.append(sizes)
                shapes.append(tuple(result.shape))
        keeps_its_rank = all(len(shape) == len(example) for shape in shapes)
        if not tried or not self._change_every_axis(tried) or not keeps_its_rank:
            return (None,) * len(example)
        return facts.common_shape([example, *shapes])


def _example_sizes(fed: Mapping[torch.Value, Mapping[int, str]]) -> Sizes:
    sizes = {}
    for value, axes in fed.items():
        shape = facts.shape_of(value) or ()
        sizes.update({name: shape[axis] or 0 for axis, name in axes.items()})
    return sizes


def _inputs_that_set_sizes(step: Step) -> list[torch.Value]:
    """Those whose elements decide the size of the result, as a mask does."""
    kind = step.kind
    inputs = step.inputs
    if kind == "aten::index":
        indices = facts.inputs_of(inputs[1].node())
        return [index for index in indices if facts.read(index).dtype == torch.bool]
    if kind == "aten::repeat_interleave":
        if facts.is_tensor(inputs[1]):  # (input, repeats, ...)
            return [inputs[1]]
        if len(inputs) == 2:  # (repeats, output_size)
            return [inputs[0]]
    is_like_nonzero = kind == "aten::where" and len(inputs) == 1
    if kind in SIZED_BY_DATA or is_like_nonzero:
        return inputs
    return []


def _without(shape: torch.Size, left_out: int | None) -> list[int]:
    return [size for axis, size in enumerate(shape) if axis != left_out]


def _size_in_the_example(node: torch.Node) -> int | None:
    """For a node such as `x.size(1)`."""
    if node.kind() != "aten::size" or node.inputsSize() != 2:
        return None
    shape = facts.shape_of(node.inputsAt(0))
    axis = node.inputsAt(1).toIValue()
    if shape and isinstance(axis, int):
        return shape[axis]
    return None
