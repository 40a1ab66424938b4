"""What `unbind`, `split` and `chunk` give in the place of a tuple whose length changes with the input."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch

from .._core import aten
from .._core.calls import Arguments
from .._core.locations import calling_frame
from .iterables import STARTS_A_FOR, CountedRange, Index, ItemAt, Roller, is_wanted_by_a_for, tensor_behind

CUTTERS = {getattr(owner, name): name for owner in (torch, torch.Tensor) for name in ("unbind", "split", "chunk")}


class Cut(CountedRange):
    """It passes for that tuple in Python. A torch function rejects it, and the export then starts again without."""

    def __init__(self, length: Index, item_at: ItemAt, plain: Callable[[], Any], link: Callable[..., None]) -> None:
        super().__init__(length, item_at, plain)
        self._link = link  # the builtins of these names

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return tuple

    def __iter__(self) -> Iterator[object]:
        if not is_wanted_by_a_for():
            self._link("zip", "enumerate")
        return super().__iter__()

    def __len__(self) -> int:
        self._link("len", "range")
        return super().__len__()

    def __getitem__(self, place: Any) -> Any:
        is_symbolic = type(place) is not int and isinstance(place, (int, torch.SymInt))
        if is_symbolic or (type(place) is int and place in (0, -1)):
            return self.item_at(place)
        return self.plain()[place]


def may_be_looped_over() -> bool:
    """The result of the torch function that is being called. This only spares needless attempts."""
    frame = calling_frame()
    return STARTS_A_FOR in frame.f_code.co_code[frame.f_lasti :: 2]


def count_and_pieces(name: str, arguments: Arguments, roller: Roller) -> tuple[Index, ItemAt] | None:
    """Of a call of that name. None where the caller has fixed the count."""
    whole = arguments["input"]
    dim = arguments.get("dim", 0)
    if type(dim) is not int or not -whole.dim() <= dim < whole.dim():
        return None
    length: Any = roller.as_a_number(whole.size(dim))
    if name == "unbind":
        return length, lambda index: whole.select(dim, index)

    earlier_axes = (slice(None),) * (dim % whole.dim())
    sizes = tensor_behind(arguments.get("split_size"))
    if sizes is not None:
        return roller.as_a_number(sizes.size(0)), _pieces_of_sizes(whole, earlier_axes, sizes)

    given: Any = roller.as_a_number(arguments.get("split_size", arguments.get("chunks")))
    if _has_pieces_of_one(name, length, given):
        return length, lambda index: whole.select(dim, index).unsqueeze(dim)
    if name == "chunk" and roller.takes(given):
        size = (length + given - 1) // given
    elif name == "split" and isinstance(given, (int, torch.SymInt)) and roller.takes(length):
        size = given
    else:
        return None
    count: Any = roller.at_least_one((length + size - 1) // size)  # an empty axis is one piece

    def piece_at(index: Any) -> torch.Tensor:
        start = (index % count) * size
        return whole[(*earlier_axes, slice(start, start + size))]

    return count, piece_at


def _has_pieces_of_one(name: str, length: Any, given: Any) -> bool:
    """Under torch.export, which could not tell that of each slice. A `squeeze` would then be a branch in each round."""
    if not isinstance(length, torch.SymInt) or not isinstance(given, (int, torch.SymInt)):
        return False
    return aten.is_certain(given == (1 if name == "split" else length))


def _pieces_of_sizes(whole: torch.Tensor, earlier_axes: tuple[slice, ...], sizes: torch.Tensor) -> ItemAt:
    """As `whole.split(sizes.tolist())` has them."""
    ends = sizes.cumsum(0)
    starts = ends - sizes

    def piece_at(index: Any) -> torch.Tensor:
        start = starts.select(0, index).item()
        end = ends.select(0, index).item()
        return whole[(*earlier_axes, slice(start, end))]

    return piece_at
