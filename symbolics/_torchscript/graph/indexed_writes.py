"""Keeping `x[indices] = values` from what the tracer and the exporter get wrong in it."""

from __future__ import annotations

import itertools
import math

import torch

from onnxscript_ops._interface import Facts

from . import facts
from .families import writes
from .probe import Inputs, Probe
from .snippets import STORE, insert
from .views import followed_views

# The exporter leaves this twin of `index_put` alone, and we lower it.
_PUT = """
graph(%x : Tensor, %indices : Tensor?[], %values : Tensor, %accumulate : bool):
  %no : bool = prim::Constant[value=0]()
  %written : Tensor = aten::_index_put_impl(%x, %indices, %values, %accumulate, %no)
  return (%written)
"""
_FIRST_ROW = """
graph(%x : Tensor):
  %zero : int = prim::Constant[value=0]()
  %row : Tensor = aten::select(%x, %zero, %zero)
  return (%row)
"""


def unfreeze(graph: torch.Graph, view: torch.Node, probe: Probe) -> None:
    """An assignment takes a view of its values and expands that, both with the example's sizes as constants."""
    (use,) = view.output().uses()
    is_expanded = use.user.kind() == "aten::expand"
    if is_expanded:
        (use,) = use.user.output().uses()
    values = view.inputsAt(0)
    write = use.user
    if _is_static(values, probe) and (not is_expanded or _is_static(write.inputsAt(0), probe)):
        return
    if write.kind() == "aten::copy_":
        dtype, shape = facts.read(values)
        for dropped in range(1, len(_sizes_of(values)) - len(_sizes_of(write.inputsAt(0))) + 1):
            values = insert(graph, _FIRST_ROW, write, values)
            facts.write(values, Facts(dtype, shape and shape[dropped:]))
    write.replaceInput(use.offset, values)


def _is_static(value: torch.Value, probe: Probe) -> bool:
    return None not in probe.static_sizes(value, facts.shape_of(value) or ())


def take_over(graph: torch.Graph, traced: Inputs | None, is_joined: bool) -> None:
    """The writes with tensors for indices that the exporter would misplace, or cannot broadcast."""
    for node in (*facts.nodes_of_kind(graph, "aten::index_put_"), *facts.nodes_of_kind(graph, "aten::index_put")):
        if not _Write(node, traced, is_joined).suits_the_exporter():
            _replace(graph, node)


class _Write:
    """The exporter makes indices of the slices in the same expression too, and lines them all up for one scatter."""

    def __init__(self, node: torch.Node, traced: Inputs | None, is_joined: bool) -> None:
        self._traced = traced
        self._is_joined = is_joined
        self._target, listed, self._values, *_ = facts.inputs_of(node)
        self._indices: dict[int, torch.Value] = {}  # by their first axes
        if listed.node().kind() == "prim::ListConstruct":
            given = enumerate(facts.inputs_of(listed.node()))
            self._indices = {axis: each for axis, each in given if facts.is_tensor(each)}
        self._masks = [each for each in self._indices.values() if facts.read(each).dtype in (torch.bool, torch.uint8)]
        self._views = followed_views(node, is_traced=traced is not None)
        axes = (view.inputsAt(1).toIValue() for view in self._views)
        self._viewed_axes = [axis for axis in axes if isinstance(axis, int)]

    def suits_the_exporter(self) -> bool:
        """Where too little is known of a script, whether the exporter's file would at worst fail."""
        if not self._indices or len(self._viewed_axes) < len(self._views):
            return True
        if not self._has_one_index_for_each_axis():
            return False
        if any(facts.shape_of(each) is None for each in self._indices.values()):
            return not self._views  # beside which it would misplace a mask of several axes
        has_ranks = None not in map(facts.shape_of, (self._target, self._values))
        return self._lines_up() and (not has_ranks or self._has_plain_values())

    def _has_one_index_for_each_axis(self) -> bool:
        """Up to the last tensor, and with no slice between two tensors."""
        first = min(self._indices)
        last = max(self._indices)
        sliced = {axis for view, axis in zip(self._views, self._viewed_axes) if view.kind() == "aten::slice"}
        has_a_gap = last - first >= len(self._indices) or any(first < axis <= last for axis in self._viewed_axes)
        return not has_a_gap and first not in sliced and sliced >= set(range(first))

    def _has_later_views(self) -> bool:
        return any(axis > max(self._indices) for axis in self._viewed_axes)

    def _lines_up(self) -> bool:
        shapes = [_sizes_of(each) for each in self._indices.values()]
        are_lists = all(len(shape) <= 1 for shape in shapes)
        if self._has_later_views():  # then each index is flattened
            return not self._masks and (are_lists or all(shape == shapes[0] for shape in shapes))
        if self._masks and len(shapes) > 1:  # which fails where a mask picks nothing
            return False
        has_slices = min(self._indices) > 0
        return are_lists or not (has_slices or (self._masks and self._views))

    def _has_plain_values(self) -> bool:
        """The exporter broadcasts only a number, and reshapes all else."""
        given = _sizes_of(self._values)
        if not given:  # it would line a lone mask up with the last axes
            is_a_lone_mask = bool(self._masks) and not self._views
            return not is_a_lone_mask or facts.read(self._masks[0]).rank == facts.read(self._target).rank
        wanted = self._shape_written()
        if self._traced is None:
            return len(given) == len(wanted) and all(size != 1 or size == other for size, other in zip(given, wanted))
        if self._masks and self._is_joined:  # paths differ in the count, and must share the write all the same
            return False
        if self._masks:  # whose count may be another for the next input
            place = min(self._indices)
            count = given[place] if place < len(given) else 1
            return count != 1 and given == [*wanted[:place], count, *wanted[place + 1 :]]
        if any(self._traced.fed.values()):
            return given == wanted
        return math.prod(given) == math.prod(wanted)

    def _shape_written(self) -> list[int]:
        """With 0 for the count of a mask."""
        sizes = _sizes_of(self._target)
        lists = [each for each in self._indices.values() if each not in self._masks]
        shapes = [*map(_sizes_of, lists), *([0] for _ in self._masks)]
        from_the_last = itertools.zip_longest(*map(reversed, shapes), fillvalue=0)
        places = list(map(max, from_the_last))[::-1]
        taken = len(lists) + sum(len(_sizes_of(each)) for each in self._masks)
        first = min(self._indices)
        return [*sizes[:first], *places, *sizes[first + taken :]]


def _replace(graph: torch.Graph, write: torch.Node) -> None:
    target, indices, *others = facts.inputs_of(write)
    indices.setType(torch.ListType(torch.OptionalType.ofTensor()))  # which the exporter may have narrowed
    while _is_a_whole_slice(target.node()):
        target = target.node().inputsAt(0)
    result = insert(graph, _PUT, write, target, indices, *others).setType(write.output().type())
    result.node().copyMetadata(write)
    if writes(write):
        result = insert(graph, STORE, write, target, result).setType(write.output().type())
        result.node().copyMetadata(write)
    write.output().replaceAllUsesWith(result)
    write.destroy()


def _sizes_of(value: torch.Value) -> list[int]:
    """The example's in a trace. In a script, 0 stands for one that is not known."""
    return [size or 0 for size in facts.shape_of(value) or ()]


def _is_a_whole_slice(node: torch.Node) -> bool:
    if node.kind() != "aten::slice":
        return False
    start, end, step = (each.toIValue() for each in facts.inputs_of(node)[2:])
    return (start, end, step) == (0, torch.iinfo(torch.int64).max, 1)
