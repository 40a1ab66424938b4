"""The torch functions that make one tensor of a list, for a list to which the rounds of a loop have added."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from .._core import aten
from .._core.calls import Arguments
from .lists import Change, Pieces, Place

Join = Callable[[Pieces, Place, int, int], Tensor]  # a method of `Pieces`


class EndedLoop(Protocol):
    def joined(self, join: Callable[[Place, int, int], Tensor], place: Place, dim: int) -> Tensor:
        """Calls `join` with a slot that the loop has not used."""


@dataclass(frozen=True)
class GrownList:
    """The tensors that such a function is given. Python holds the pieces of only a few rounds."""

    loop: EndedLoop
    pieces: Pieces
    place: Place

    @property
    def has_only_pieces(self) -> bool:
        return not self.place.before and not self.place.after

    def join(self, method: Join, dim: int, change: Change | None = None) -> Tensor:
        """`change` is first made to each tensor."""

        def changed_and_joined(place: Place, dim: int, slot: int) -> Tensor:
            if change is None:
                return method(self.pieces, place, dim, slot)
            return method(self.pieces.changed(change), place.changed(change), dim, slot)

        return self.loop.joined(changed_and_joined, self.place, dim)


def _stack(grown: GrownList, arguments: Arguments) -> Tensor | None:
    if not grown.pieces.can_be_stacked:
        return None
    return grown.join(Pieces.stacked, arguments.get("dim", 0))


def _cat(grown: GrownList, arguments: Arguments) -> Tensor:
    return grown.join(Pieces.concatenated, arguments.get("dim", 0))


def _vstack(grown: GrownList, arguments: Arguments) -> Tensor:
    return grown.join(Pieces.concatenated, 0, _with_two_axes)


def _hstack(grown: GrownList, arguments: Arguments) -> Tensor:
    dim = 1 if arguments["tensors"][0].dim() > 1 else 0
    return grown.join(Pieces.concatenated, dim, _with_an_axis)


def _column_stack(grown: GrownList, arguments: Arguments) -> Tensor:
    return grown.join(Pieces.concatenated, 1, _as_columns)


def _dstack(grown: GrownList, arguments: Arguments) -> Tensor:
    return grown.join(Pieces.concatenated, 2, _with_three_axes)


def _with_an_axis(tensor: Tensor) -> Tensor:
    return tensor if tensor.dim() else tensor.unsqueeze(0)


def _with_two_axes(tensor: Tensor) -> Tensor:
    return tensor if tensor.dim() > 1 else _with_an_axis(tensor).unsqueeze(0)


def _with_three_axes(tensor: Tensor) -> Tensor:
    return tensor if tensor.dim() > 2 else _with_two_axes(tensor).unsqueeze(2)


def _as_columns(tensor: Tensor) -> Tensor:
    return tensor if tensor.dim() > 1 else _with_an_axis(tensor).unsqueeze(1)


def _pad_sequence(grown: GrownList, arguments: Arguments) -> Tensor | None:
    if not grown.pieces.can_be_stacked:
        return None
    is_batch_first = arguments.get("batch_first", False)
    if grown.pieces.are_alike and grown.has_only_pieces:
        return grown.join(Pieces.stacked, 0 if is_batch_first else 1)

    rows = grown.join(Pieces.concatenated, 0).to(arguments["sequences"][0].dtype)
    lengths = grown.join(Pieces.stacked, 0, _length)
    places = _places_of_rows(lengths.unsqueeze(1), arguments.get("padding_side", "right"))
    if not is_batch_first:
        places = places.t()
    padding = rows.new_full((1, *rows.shape[1:]), arguments.get("padding_value", 0.0))
    return torch.cat([padding, rows])[places]


def _length(sequence: Tensor) -> Tensor:
    length = sequence.size(0)
    if isinstance(length, Tensor):  # in a trace
        return length.to(sequence.device)
    return torch.scalar_tensor(length, dtype=torch.int64, device=sequence.device)


def _places_of_rows(lengths: Tensor, padding_side: str) -> Tensor:
    """For a column of lengths, each sequence's places among all the rows. They count from 1, and 0 is for padding."""
    longest = lengths.max()
    steps = torch.arange(longest, dtype=torch.int64, device=lengths.device)  # type: ignore[call-overload]
    if padding_side == "left":
        steps = steps - (longest - lengths)
    starts = lengths.cumsum(0) - lengths
    is_inside = (steps >= 0) & (steps < lengths)
    return (starts + steps + 1) * is_inside


# Each gives None where it cannot be done.
JOINS: dict[object, Callable[[GrownList, Arguments], Tensor | None]] = {
    torch.stack: _stack,
    **dict.fromkeys((torch.cat, torch.concat, torch.concatenate), _cat),
    **dict.fromkeys((torch.vstack, torch.row_stack), _vstack),
    torch.hstack: _hstack,
    torch.column_stack: _column_stack,
    torch.dstack: _dstack,
    aten.pad_sequence: _pad_sequence,
}
