"""The dynamic axes that the user has described to torch.export, and the description for one run."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import torch

from ..._core.questions import LARGEST_SIZE, Axis
from .. import private_torch


class DynamicAxes:
    def __init__(self, model: torch.nn.Module, args: tuple, kwargs: dict[str, object], dynamic_shapes: object) -> None:
        self._model = model
        self._args = args
        self._kwargs = kwargs
        self._given = dynamic_shapes
        self._counts_from_the_end = False  # for some axis, which torch.export would leave static
        inputs = private_torch.flat_arguments(args, kwargs)
        # By the position among the flat arguments, and the dimension.
        self.axes: dict[tuple[int, int], Axis] = {}

        def note(tensor: torch.Tensor, dim: int, description: object) -> object:
            positions = [position for position, each in enumerate(inputs) if each is tensor]
            for position in positions:
                # The search for other sizes goes by name, so the name must be the same in every export.
                self.axes[position, dim] = _axis(tensor, dim, description, f"input {positions[0]}[{dim}]")
            return description

        self._mapped(note)

    def described(self, pinned: Collection[str], as_given: bool) -> object:
        """A named `Dim` promises one graph for all its sizes, which a side need not keep. Pinned axes may be fixed."""
        if as_given and not pinned and not self._counts_from_the_end:
            return self._given
        names = {(id(axis.tensor), axis.dim): axis.name for axis in self.axes.values()}

        def loosen(tensor: torch.Tensor, dim: int, description: object) -> object:
            if names[id(tensor), dim] in pinned:
                return torch.export.Dim.AUTO
            is_named = hasattr(description, "__name__")
            return torch.export.Dim.DYNAMIC if is_named and not as_given else description

        return self._mapped(loosen)

    def _mapped(self, function: Callable[[torch.Tensor, int, object], object]) -> object:
        """`function` gets each dynamic axis, and gives its new description."""

        def for_input(given: object, shape: object) -> object:
            if not isinstance(given, torch.Tensor) or not isinstance(shape, (Mapping, Sequence)):
                return shape
            described: Iterable[tuple[int, Any]]
            if isinstance(shape, Mapping):
                described = shape.items()
            else:
                described = enumerate(shape)
            as_written = {dim: each for dim, each in described if private_torch.is_dynamic(each)}
            self._counts_from_the_end |= any(dim < 0 for dim in as_written)
            dynamic = {dim % given.dim(): each for dim, each in as_written.items()}
            return {dim: function(given, dim, each) for dim, each in dynamic.items()}

        if not self._given:
            return self._given
        return private_torch.map_dynamic_shapes(for_input, self._model, self._args, self._kwargs, self._given)


def _axis(tensor: torch.Tensor, dim: int, description: object, own_name: str) -> Axis:
    """The axis that an entry of `dynamic_shapes` describes."""
    root = getattr(description, "root", description)  # of `2 * Dim("n")`
    length: Callable[[int], int] = getattr(description, "fn", int)
    size = tensor.size(dim)
    if root is not description:
        size = next((each for each in range(size + abs(length(0)) + 1) if length(each) == size), size)
    low = getattr(root, "min", None)
    high = getattr(root, "max", None)
    if not isinstance(high, int):
        high = LARGEST_SIZE
    name = getattr(root, "__name__", own_name)
    return Axis(tensor, dim, name, size, low or 0, high, length)
