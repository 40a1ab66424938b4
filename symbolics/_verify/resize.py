"""Making inputs of other sizes from an example.

Each dynamic axis is tried one larger, far larger, and at 1. Axes often have to agree, as the layers of a cache do, or
to add up, as a mask's length does. Those relations are read off the example, and the model says which it needs.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from onnxscript_ops._interface import Axis

from .feeds import Feed
from .file import Input

_FAR = 2048  # beyond the stride of any usual convolution
_FAR_FACTOR, _LEAST_FACTOR = 16, 4
# How large a far larger input may get: in elements of the inputs and outputs, and in times the weights are read.
_MOST_ELEMENTS = 2**20
_MOST_WORK = 2**28


@dataclass(eq=False)
class _Axis:
    """All the axes of one name; or a static one, which may be a term of a sum."""

    name: str
    size: int
    places: list[tuple[str, int]] = field(default_factory=list)  # an input's name, and the position in its shape

    @property
    def positions(self) -> set[int]:
        return {position for _, position in self.places}

    def shares_an_input_with(self, other: _Axis) -> bool:
        return any(own == name for own, _ in self.places for name, _ in other.places)


_Sizes = dict[_Axis, int]


class Resized(NamedTuple):
    description: str
    feed: Feed


def affordable_growth(elements: int, weights: int) -> int:
    """By what factor an input may grow."""
    return max(_LEAST_FACTOR, min(_MOST_ELEMENTS // max(elements, 1), _MOST_WORK // max(weights, 1)))


class Resizer:
    """`accepts` tells whether the model runs on a feed. `bounds` are those that an export was given."""

    def __init__(
        self,
        inputs: Sequence[Input],
        feed: Feed,
        accepts: Callable[[Feed], bool],
        growth: int,
        bounds: Sequence[Axis] = (),
    ) -> None:
        self._feed = feed
        self._accepts = accepts
        self._growth = growth
        self._bounds = bounds
        self._tensors = {name: each for name, each in feed.items() if isinstance(each, torch.Tensor)}
        self._dynamic, static = _axes_of(inputs, self._tensors)
        self._sums = {axis: _terms_of(axis, self._dynamic, static) for axis in self._dynamic}
        self._moved: set[_Axis] = set()

    def resized(self) -> Iterator[Resized]:
        # A sum comes last, and is tried by itself only if it could not follow its terms.
        for axis in sorted(self._dynamic, key=lambda each: bool(self._sums[each])):
            if axis not in self._moved:
                yield from self._around(axis)
        doubled = {axis: 2 * axis.size for axis in self._dynamic if axis not in self._moved}
        if len(doubled) > 1 and (found := self._accepted(doubled)):
            yield found

    def notes(self, resized: Sequence[Resized], first_number: int) -> list[str]:
        """On the inputs that were made, and the axes of which the model has taken no other size."""
        notes = [
            f"Input {number} is input 0 with {each.description}." for number, each in enumerate(resized, first_number)
        ]
        skipped = [axis.name for axis in self._dynamic if axis not in self._moved]
        if skipped:
            notes.append(f"Skipped resizing {', '.join(skipped)}: the model rejects the other sizes that were tried.")
        return notes

    def _around(self, axis: _Axis) -> Iterator[Resized]:
        """Inputs with this axis one larger, far larger and 1. Axes of its size move too, if the model needs that."""
        size = axis.size
        equals = [other for other in self._dynamic if other.size == size]
        in_the_same_position = [other for other in equals if other.positions & axis.positions]
        groups = dict.fromkeys(map(tuple, ([axis], in_the_same_position, equals)))
        for keeps_sums, group in itertools.product((True, False), groups):
            if self._sums[axis] and keeps_sums:
                continue
            near = self._first_accepted(group, [size + 1, 2 * size, max(size - 1, 2)], keeps_sums)
            if near is None:
                continue
            yield near
            factor = min(self._growth, max(_FAR_FACTOR, -(-_FAR // size)))
            for sizes in ([factor * size + 1, factor * size, _LEAST_FACTOR * size], [1]):
                other = self._first_accepted(group, sizes, keeps_sums)
                if other is not None and other.description != near.description:
                    yield other
            return

    def _first_accepted(self, group: Sequence[_Axis], sizes: Sequence[int], keeps_sums: bool) -> Resized | None:
        """The first of `sizes` that the model takes for these axes."""
        for size in dict.fromkeys(sizes):
            if size in (0, group[0].size):
                continue
            changed = dict.fromkeys(group, size)
            if keeps_sums:
                changed = self._with_sums(changed)
            found = self._accepted(changed)
            if found is not None:
                return found
        return None

    def _with_sums(self, changed: _Sizes) -> _Sizes:
        """The sizes, with each axis that is a sum of two others kept so."""
        sizes = dict(changed)
        for total, pairs in self._sums.items():
            # A batch that moves with the sum's own batch is no term of it, whatever their sizes.
            beside = {at for axis in changed if axis.shares_an_input_with(total) for at in axis.positions}
            terms = [axis for axis in changed if not axis.positions & beside]
            pair = next((pair for pair in pairs if any(term in terms for term in pair)), None)
            if pair is not None:
                sizes[total] = sum(changed.get(term, term.size) for term in pair)
        return sizes

    def _accepted(self, sizes: _Sizes) -> Resized | None:
        """The inputs at these sizes, if they are within the user's bounds and the model takes them."""
        tensors = dict(self._tensors)
        for axis, size in sizes.items():
            for name, dim in axis.places:
                if not self._is_within_bounds(self._tensors[name], dim, size):
                    return None
                tensors[name] = _with_length(tensors[name], dim, size)
        feed = {**self._feed, **tensors}
        if not self._accepts(feed):
            return None
        self._moved.update(sizes)
        return Resized(", ".join(f"{axis.name}={size}" for axis, size in sizes.items()), feed)

    def _is_within_bounds(self, tensor: torch.Tensor, dim: int, size: int) -> bool:
        for bound in self._bounds:
            # The export may have been given another view of the tensor.
            is_the_tensor = bound.tensor.data_ptr() == tensor.data_ptr() and bound.tensor.shape == tensor.shape
            if is_the_tensor and bound.dim == dim and not bound.allows(size):
                return False
        return True


def _axes_of(inputs: Sequence[Input], tensors: Mapping[str, torch.Tensor]) -> tuple[list[_Axis], list[_Axis]]:
    """The dynamic and the static ones."""
    dynamic: dict[str, _Axis] = {}
    static = []
    for each in inputs:
        shape: Sequence[int]
        if each.name in tensors:
            shape = tensors[each.name].shape
        else:
            shape = ()
        for dim, (declared, size) in enumerate(zip(each.shape, shape)):
            if isinstance(declared, int):
                static.append(_Axis("", size, [(each.name, dim)]))
            elif size > 0:
                name = declared or f"{each.name}[{dim}]"
                dynamic.setdefault(name, _Axis(name, size)).places.append((each.name, dim))
    return list(dynamic.values()), static


def _terms_of(total: _Axis, dynamic: Sequence[_Axis], static: Sequence[_Axis]) -> list[tuple[_Axis, _Axis]]:
    """The pairs of other inputs' axes whose sizes add up to its own. The first of each is dynamic."""
    firsts = [axis for axis in dynamic if not axis.shares_an_input_with(total)]
    seconds = [*firsts, *(axis for axis in static if not axis.shares_an_input_with(total))]
    pairs = itertools.product(firsts, seconds)
    return [
        (first, second)
        for first, second in pairs
        if first.size + second.size == total.size and not first.shares_an_input_with(second)
    ]


def _with_length(tensor: torch.Tensor, dim: int, length: int) -> torch.Tensor:
    """New positions repeat old ones, so that indices and masks stay valid."""
    old = tensor.size(dim)
    added = torch.arange(max(length - old, 0), device=tensor.device).flip(0) % old
    places = torch.cat([torch.arange(min(old, length), device=tensor.device), added])
    return tensor.detach().index_select(dim, places)
