"""Finding out which numbers of a trace change with the input, by running its graph on shapes alone at other sizes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from onnxscript_ops._interface import Shape, Sizes

from .. import facts, private_torch
from .shape_run import UNKNOWN, Program, ShapeRun, Step

SIZED_BY_DATA = {
    f"aten::{name}"
    for name in "nonzero nonzero_numpy argwhere masked_select _unique _unique2 unique_dim unique_consecutive".split()
} | {"torchvision::nms", "aten::Int", "aten::ScalarImplicit"}
# Doubling keeps sizes divisible, one more changes the remainders, and the extremes cross most thresholds.
_RESIZES: tuple[Callable[[int], int], ...] = (lambda n: 2 * n, lambda n: n + 1, lambda n: 1024 * n, lambda n: 2)
_COUNTS = (0, 1, 2**16)  # that are tried for a size that comes from the data


@dataclass(frozen=True)
class Inputs:
    """A traced graph's inputs, by position."""

    fed: Mapping[int, Mapping[int, str]]  # for each tensor that the caller passes, its dynamic axes and their names
    stored: Mapping[int, torch.Tensor]  # the values of the others


class Probe:
    def __init__(self, graph: Any, inputs: Inputs, nodes: Sequence[Any] | None = None) -> None:
        """Of all the graph's nodes, unless `nodes` are given."""
        self._graph, raws = graph, list(graph.inputs())
        fed = {raws[position]: axes for position, axes in inputs.fed.items()}
        self._program = Program(fed, {raws[position]: each for position, each in inputs.stored.items()})
        self.steps: dict[torch.Node, Step] = {}  # in program order
        self._from_data = set(fed)
        self.from_sizes = {raw for raw, axes in fed.items() if axes}
        self.sizes: Sizes = {name: raw.type().sizes()[axis] for raw, axes in fed.items() for axis, name in axes.items()}
        self._runs: dict[tuple[int | None, ...], ShapeRun] = {}
        self._has_counts = False
        self.extend(list(facts.all_nodes(graph)) if nodes is None else nodes)

    def extend(self, nodes: Sequence[Any]) -> None:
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
        reads_data = step.kind not in facts.READS_NO_ELEMENTS and not self._from_data.isdisjoint(step.inputs)
        if reads_data or step.draws:
            self._from_data.update(step.outputs)
        step.is_sized_by_data = reads_data and self._is_sized_by_data(step)
        self._has_counts |= step.is_sized_by_data
        step.varying_inputs = self.from_sizes.intersection(step.inputs)
        step.varies = step.is_sized_by_data or bool(step.varying_inputs)
        if step.varies:
            self.from_sizes.update(step.outputs)

    def _is_sized_by_data(self, step: Step) -> bool:
        kind, inputs = step.kind, step.inputs
        if kind == "aten::index":
            inputs = [raw for raw in facts.inputs_of(inputs[1].node()) if facts.read(raw).dtype == torch.bool]
        elif kind == "aten::repeat_interleave":
            inputs = inputs[1:2] if facts.is_tensor(inputs[1]) else inputs[:1] * (len(inputs) == 2)
        elif kind not in SIZED_BY_DATA and (kind, len(inputs)) != ("aten::where", 1):
            return False
        return not self._from_data.isdisjoint(inputs)

    def _all_at_once(self, resize: Callable[[int], int]) -> Sizes:
        """Axes of different names must often be equal."""
        return {name: resize(size) for name, size in self.sizes.items()}

    @functools.cached_property
    def samples(self) -> list[Sizes]:
        """The example's sizes, and then others."""
        together = [self._all_at_once(resize) for resize in (*_RESIZES, _far_beyond)]
        alone = [{**self.sizes, name: max(2 * size, 2)} for name, size in self.sizes.items() if len(self.sizes) > 1]
        return [self.sizes, *together, *alone]

    def _run_at(self, sizes: Sizes, wanted: Iterable[Any], count: int | None = None) -> ShapeRun:
        key = (count, *(sizes[name] for name in self.sizes))
        if key not in self._runs:
            self._runs[key] = ShapeRun(self._program, sizes, count)
        self._runs[key].compute(wanted)
        return self._runs[key]

    def number_at(self, raw: Any, sizes: Sizes) -> float | None:
        """None where the graph fails at these sizes, or the number hangs on the data."""
        with private_torch.not_tracing():
            number = self._run_at(sizes, [raw]).number(raw)
            if number is UNKNOWN and self._has_counts:  # as for the width of `boxes[mask]`
                number, *others = (self._run_at(sizes, [raw], count).number(raw) for count in _COUNTS)
                number = number if all(other == number for other in others) else UNKNOWN
        return number if isinstance(number, (int, float)) else None

    def static_number(self, raw: Any) -> float | None:
        """A quick answer for most sizes, from the fewest runs that give one. None if it takes more."""
        example = _size_in_the_example(raw.node())
        is_static = example is not None and all(self.number_at(raw, sizes) == example for sizes in self._extremes)
        return example if is_static else None

    @functools.cached_property
    def _extremes(self) -> list[Sizes]:
        """Each axis is huge in one of them, and small in another."""
        small = dict.fromkeys(self.sizes, 2)
        huge: list[Sizes] = [{**small, name: _far_beyond(size) + 1} for name, size in self.sizes.items()]
        return huge if len(huge) > 1 else [*huge, small]

    def _change_every_axis(self, samples: Collection[Sizes]) -> bool:
        """A run in which an axis has the example's size says nothing about that axis."""
        return all(any(sizes[name] != size for sizes in samples) for name, size in self.sizes.items())

    def varying(self, values: Iterable[Any]) -> set[Any]:
        """Those of `values` that hang on the input's elements, or are not seen to stay at every dynamic size."""
        values = set(values)
        sized = (values & self.from_sizes) - self._from_data
        return (values & self._from_data) | {raw for raw in sized if not self._stays(raw)}

    def _stays(self, raw: Any) -> bool:
        example, known = self.number_at(raw, self.sizes), []
        for sizes in self.samples[1:] if example is not None else ():
            number = self.number_at(raw, sizes)
            if number not in (None, example):
                return False
            known += [] if number is None else [sizes]
        return example is not None and self._change_every_axis(known)

    def run_everything(self) -> None:
        """After this, `static_sizes` does not look at the graph's nodes."""
        for resize in _RESIZES:
            self._run_at(self._all_at_once(resize), self.from_sizes)

    def static_sizes(self, raw: Any, example: Shape) -> Shape:
        """The example's shape, less each size that is not seen to stay the same."""
        if raw not in self.from_sizes:
            return example
        values = [(sizes, self._run_at(sizes, [raw]).value(raw)) for sizes in map(self._all_at_once, _RESIZES)]
        known = [(sizes, value.shape) for sizes, value in values if isinstance(value, torch.Tensor)]
        shapes = [shape for _, shape in known]
        is_tried = bool(known) and self._change_every_axis([sizes for sizes, _ in known])
        if not is_tried or any(len(shape) != len(example) for shape in shapes):
            return (None,) * len(example)
        return tuple(size if {size} == set(others) else None for size, *others in zip(example, *shapes))


def _far_beyond(size: int) -> int:
    """Past any length at which a model cuts its input."""
    return 2**16 * max(size, 1)


def _size_in_the_example(node: torch.Node) -> int | None:
    if node.kind() != "aten::size" or node.inputsSize() != 2:
        return None
    shape, axis = facts.shape_of(node.inputsAt(0)), node.inputsAt(1).toIValue()
    return shape[axis] if shape and isinstance(axis, int) else None
