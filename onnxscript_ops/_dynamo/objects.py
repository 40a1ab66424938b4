"""Giving torch.export a list of tensors for each object in a call, with `dynamic_shapes` and names to match."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .._core.export import Export, Host
from .._objects import structure
from .._objects.packed_call import PackedCall, holds_objects, name_arguments
from .._objects.structure import Leaf, Path
from . import private_torch


def with_lists(root: Any) -> Any:
    """Each object becomes the list of its own tensors."""
    tensors = structure.tensors_in(root)

    def packed(leaf: Leaf) -> object:
        if not structure.is_object(leaf.item) or private_torch.is_described_int(leaf.item):
            return leaf.item
        return [each.item for each in tensors if each.path[: len(leaf.path)] == leaf.path]

    if not holds_objects(root):
        return root
    return structure.with_outer_leaves(root, packed)


def describe_with_lists(original: Callable[..., Any], shapes: Any, model: Any, args: Any, kwargs: Any = None) -> Any:
    """For the `dynamic_shapes` method of a ShapesCollection, or of AdditionalInputs, which has more examples."""
    if hasattr(shapes, "_examples"):
        shapes = copy.copy(shapes)
        shapes._examples = [with_lists(each) for each in shapes._examples]
    return original(shapes, model, *with_lists((args, kwargs)))


def run_with_lists(original: Callable[..., Any], program: Any, *args: Any, **kwargs: Any) -> Any:
    """For a call of an ONNXProgram."""
    args, kwargs = with_lists((args, kwargs))
    return original(program, *args, **kwargs)


class ExportedCall:
    """`options` are the exporter's keyword arguments."""

    def __init__(
        self, model: torch.nn.Module, args: tuple, options: Mapping[str, Any], export: Export, host: Host
    ) -> None:
        self._model = model
        self._options = options
        self._given = split_keywords(args, options.get("kwargs"))
        self._call = PackedCall(model, *self._given, export, host)
        self._packed = structure.with_outer_leaves(self._call.arguments, self._packed_leaf)
        self._inputs = self._call.flat_arguments()
        self._places = [each.path for each in structure.outer_leaves(self._packed)]  # of `_inputs`, once packed
        self._input_names = list(options.get("input_names") or ())
        self._file_inputs: list[Leaf] = []
        self._shapes = self._dynamic_shapes()

    def exporters_arguments(self) -> tuple[tuple, dict[str, Any]]:
        args, kwargs = self._call.split(self._packed)
        if not kwargs and args and isinstance(args[-1], dict):
            args = *args, {}  # or the exporter would take that one for keywords
        names = {"input_names": self._input_names, "output_names": self._call.output_names}
        return args, {**self._options, **names, "kwargs": kwargs, "dynamic_shapes": self._shapes, "dynamic_axes": None}

    def unpacked(self) -> contextlib.AbstractContextManager[None]:
        return self._call.unpacked(self._read_inputs, self._options.get("output_names") or ())

    def name_inputs(self, program: torch.export.ExportedProgram) -> None:
        """Only now is it known which numbers are inputs. The exporter reads its list of names later."""
        are_inputs = private_torch.which_arguments_are_inputs(program)
        self._file_inputs = [leaf for leaf, is_an_input in zip(self._inputs, are_inputs) if is_an_input]
        if any(self._call.packs.values()):
            self._input_names[:] = self._call.input_names(self._file_inputs, self._options.get("input_names") or ())

    def axes_of_inputs(self) -> list[object]:
        """In the file's order, as the exporter needs them to give the axes the user's names."""
        described: dict[int, object] = {}

        def note(given: object, axes: object) -> None:
            described[id(given)] = axes

        private_torch.map_dynamic_shapes(note, self._model, *self._call.split(self._packed), self._shapes)
        tensors = [each.item if isinstance(each.item, torch.Tensor) else None for each in self._file_inputs]
        return [described.get(id(each)) or {} for each in tensors]

    def _packed_leaf(self, leaf: Leaf) -> object:
        if leaf.path not in self._call.packs:
            return leaf.item
        return [each.item for each in self._call.packs[leaf.path]]

    def _read_inputs(self, args: tuple, kwargs: dict) -> dict[Path, object]:
        given = {each.path: each.item for each in structure.outer_leaves(name_arguments(self._model, args, kwargs))}
        return {leaf.path: given[place] for leaf, place in zip(self._inputs, self._places)}

    def _dynamic_shapes(self) -> object:
        """The user's dynamic shapes, for the call in which each object is a list of tensors."""
        shapes = self._options.get("dynamic_shapes")
        axes = self._options.get("dynamic_axes")
        if shapes is None and axes:
            return self._shapes_from_axes(axes)
        if not shapes:
            return None
        objects = [each for each in structure.outer_leaves(self._call.arguments) if each.path in self._call.packs]
        counts = {id(each.item): len(self._call.packs[each.path]) for each in objects}

        def described(given: object, description: object) -> object:
            if id(given) not in counts:
                return description
            flat = _flat_description(given, description)
            return flat + [None] * (counts[id(given)] - len(flat))  # its counters have no axes

        return private_torch.map_dynamic_shapes(described, self._model, *self._given, shapes)

    def _shapes_from_axes(self, axes: Mapping[str, Mapping[int, str] | Sequence[int]]) -> object:
        """The same, from `dynamic_axes`."""
        tensors = [each for each in self._inputs if isinstance(each.item, torch.Tensor)]
        shapes = torch.export.ShapesCollection()
        for leaf, name in zip(tensors, self._call.input_names(tensors, self._input_names)):
            own = axes.get(name, ())
            if isinstance(own, Mapping):
                shapes[leaf.item] = own
            else:
                shapes[leaf.item] = dict.fromkeys(own, torch.export.Dim.DYNAMIC)
        return shapes.dynamic_shapes(self._model, *self._call.split(self._packed))


def split_keywords(args: tuple, kwargs: Mapping[str, object] | None) -> tuple[tuple, dict[str, object]]:
    """The exporter takes a dict at the end of `args` for keywords."""
    if not kwargs and args and type(args[-1]) is dict:
        return args[:-1], args[-1]
    return args, dict(kwargs or {})


def _flat_description(item: object, description: object) -> list[object]:
    """The axes of each tensor in `item`, from a list with one entry for each, or from one that is nested as it is."""
    if isinstance(item, torch.Tensor):
        return [description]
    count = len(structure.tensors_in(item))
    if description is None or count == 0:
        return [None] * count
    entries = structure.parts_of(description)
    if isinstance(description, (list, tuple)) and len(entries) == count and all(map(_is_axes, description)):
        return list(description)
    parts = structure.parts_of(item)
    holders = {key: part for key, part in parts.items() if structure.tensors_in(part)}
    if isinstance(description, (list, tuple)) and len(entries) in (len(holders), len(parts)):
        described = holders if len(entries) == len(holders) else parts
        entries = dict(zip(described, description))
    elif isinstance(description, (list, tuple)) or not entries.keys() <= parts.keys():
        names = ", ".join(each.name for each in structure.tensors_in(item))
        raise ValueError(
            f"dynamic_shapes does not fit a {type(item).__name__}. Give a list with the axes of each of its {count} "
            f"tensors ({names}), a dict by the names of its attributes, or a torch.export.ShapesCollection."
        )
    return [axes for key, part in holders.items() for axes in _flat_description(part, entries.get(key))]


def _is_axes(description: object) -> bool:
    """Whether it describes one tensor."""
    if isinstance(description, dict) and not all(isinstance(key, int) for key in description):
        return False
    if not structure.is_container(description):
        return True
    parts = structure.parts_of(description).values()
    return not any(map(structure.is_container, parts))
