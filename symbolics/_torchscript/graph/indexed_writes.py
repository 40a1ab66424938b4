"""Keeping a trace's `x[indices] = values` from what the tracer and the exporter get wrong in it."""

from __future__ import annotations

import math

import torch

from onnxscript_ops._interface import Facts

from . import facts
from .families import writes
from .snippets import insert

# The exporter leaves this twin of `index_put` alone, and we lower it.
_PUT = """
graph(%x : Tensor, %indices : Tensor?[], %values : Tensor, %accumulate : bool):
  %no : bool = prim::Constant[value=0]()
  %written : Tensor = aten::_index_put_impl(%x, %indices, %values, %accumulate, %no)
  return (%written)
"""
_STORE = """
graph(%x : Tensor, %new : Tensor):
  %no : bool = prim::Constant[value=0]()
  %stored : Tensor = aten::copy_(%x, %new, %no)
  return (%stored)
"""
_FIRST_ROW = """
graph(%x : Tensor):
  %zero : int = prim::Constant[value=0]()
  %row : Tensor = aten::select(%x, %zero, %zero)
  return (%row)
"""


def keeps_its_expansion(view: torch.Node) -> bool:
    """The exporter drops that only from a write to a slice."""
    write = _use_of_the_values(view).user
    return write.kind() == "aten::copy_" and not _views_before(write)


def _use_of_the_values(view: torch.Node) -> torch._C.Use:
    (use,) = view.output().uses()
    if use.user.kind() == "aten::expand":
        (use,) = use.user.output().uses()
    return use


def bypass_the_view(graph: torch.Graph, view: torch.Node) -> None:
    """An assignment takes a view of its values and expands that, both with the example's sizes as constants."""
    values = view.inputsAt(0)
    use = _use_of_the_values(view)
    write = use.user
    if write.kind() == "aten::copy_":
        dtype, shape = facts.read(values)
        for dropped in range(1, len(_example_shape(values)) - len(_example_shape(write.inputsAt(0))) + 1):
            values = insert(graph, _FIRST_ROW, write, values)
            facts.write(values, Facts(dtype, shape and shape[dropped:]))
    write.replaceInput(use.offset, values)


def take_over(graph: torch.Graph, has_dynamic_axes: bool) -> None:
    """The writes with tensors for indices that the exporter would misplace, or cannot broadcast."""
    for node in (*facts.nodes_of_kind(graph, "aten::index_put_"), *facts.nodes_of_kind(graph, "aten::index_put")):
        write = _Write(node)
        if write.is_known and not (write.has_plain_places() and write.has_plain_values(has_dynamic_axes)):
            _replace(graph, node)


class _Write:
    """The exporter makes indices of the slices in the same expression too, and lines them all up for one scatter."""

    def __init__(self, node: torch.Node) -> None:
        self._target, listed, self._values, _ = facts.inputs_of(node)
        self._indices: dict[int, torch.Value] = {}  # by their first axes
        if listed.node().kind() == "prim::ListConstruct":
            given = enumerate(facts.inputs_of(listed.node()))
            self._indices = {axis: each for axis, each in given if facts.is_tensor(each)}
        self._masks = [each for each in self._indices.values() if facts.read(each).dtype in (torch.bool, torch.uint8)]
        self._views = _views_before(node)
        shapes = [facts.shape_of(each) for each in (self._target, self._values, *self._indices.values())]
        self.is_known = bool(self._indices) and None not in shapes

    def has_plain_places(self) -> bool:
        first = min(self._indices)
        last = max(self._indices)
        shapes = [_example_shape(each) for each in self._indices.values()]
        are_lists = all(len(shape) <= 1 for shape in shapes)
        axes = [view.inputsAt(1).toIValue() for view in self._views]
        if last - first >= len(self._indices) or any(
            not isinstance(axis, int) or first < axis <= last for axis in axes
        ):
            return False
        if not set(range(first)) <= set(axes):  # a `None` among the indices has hidden those slices
            return False
        if any(isinstance(axis, int) and axis > last for axis in axes):  # then each index is flattened
            are_alike = all(shape == shapes[0] for shape in shapes) or are_lists
            return are_alike and not self._masks
        if self._masks and len(shapes) > 1:  # which fails where a mask picks nothing
            return False
        if are_lists:
            return True
        has_slices = first > 0
        return not has_slices and not (self._masks and self._views)

    def has_plain_values(self, has_dynamic_axes: bool) -> bool:
        """The exporter broadcasts only a number, and reshapes all else."""
        given = _example_shape(self._values)
        if not given:  # it would line a lone mask up with the last axes
            is_a_lone_mask = bool(self._masks) and not self._views
            return not is_a_lone_mask or facts.read(self._masks[0]).rank == facts.read(self._target).rank
        wanted = self._shape_written()
        if self._masks:  # whose count may be another for the next input
            place = min(self._indices)
            count = given[place] if place < len(given) else 1
            return count != 1 and given == [*wanted[:place], count, *wanted[place + 1 :]]
        if has_dynamic_axes:
            return given == wanted
        return math.prod(given) == math.prod(wanted)

    def _shape_written(self) -> list[int]:
        """With 1 for the count of a mask."""
        sizes = _example_shape(self._target)
        lists = [each for each in self._indices.values() if each not in self._masks]
        places = torch.broadcast_shapes(*map(_example_shape, lists), *([1] for _ in self._masks))
        taken = len(lists) + sum(len(_example_shape(each)) for each in self._masks)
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
        result = insert(graph, _STORE, write, target, result).setType(write.output().type())
        result.node().copyMetadata(write)
    write.output().replaceAllUsesWith(result)
    write.destroy()


def _example_shape(value: torch.Value) -> list[int]:
    return [size or 0 for size in facts.shape_of(value) or ()]


def _views_before(write: torch.Node) -> list[torch.Node]:
    """The slices and selects in the same expression."""
    views = []
    view = write.inputsAt(0).node()
    while view.kind() in ("aten::slice", "aten::select") and view.sourceRange() == write.sourceRange():
        views.append(view)
        view = view.inputsAt(0).node()
    return views


def _is_a_whole_slice(node: torch.Node) -> bool:
    if node.kind() != "aten::slice":
        return False
    start, end, step = (each.toIValue() for each in facts.inputs_of(node)[2:])
    return (start, end, step) == (0, torch.iinfo(torch.int64).max, 1)
