"""What stands for a list of numbers that a tensor holds, such as `lengths.tolist()`."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from onnxscript_ops._interface import iterables

from ..functions_of_sizes import is_linked, item_of

Link = Callable[..., None]  # takes the names of builtins
BUILTINS = ("len", "max", "min", "sum", "zip", "enumerate")  # that keep such a list linked
_MOST_SINGLE_NUMBERS = 64  # each costs a few nodes


class Elements(iterables.TensorInDisguise, Sequence):
    """`give_up` ends the run. Once that is over it does nothing, and this serves as the example's list."""

    def __init__(self, tensor: torch.Tensor, give_up: Callable[[], None]) -> None:
        self._tensor = tensor
        self._give_up = give_up

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance(lengths, list)`."""
        return list

    @property
    def tensor(self) -> torch.Tensor:  # type: ignore[override]
        return self._tensor

    @functools.cached_property
    def plain(self) -> list[Any]:  # type: ignore[override]
        self._give_up()
        return self._tensor.tolist()

    @classmethod
    def __torch_function__(cls, function: Callable[..., object], *_: object, **__: object) -> object:
        """With this, torch lets a call reach the watcher before it counts the items."""
        return NotImplemented

    def __len__(self) -> int:
        return len(self.plain)

    def __getitem__(self, place: Any) -> Any:
        if type(place) is slice and (place.start, place.stop) == (None, None) and place.step == -1:
            return Elements(self.tensor.flip(0), self._give_up)
        return self.plain[place]

    def __contains__(self, item: object) -> bool:
        return item in self.plain

    def __eq__(self, other: object) -> bool:
        return self.plain == other

    def __add__(self, other: list[object]) -> object:
        others = self._alike(other)
        if others is None:
            return self.plain + other
        return Elements(torch.cat([self.tensor, others]), self._give_up)

    def __radd__(self, other: list[object]) -> object:
        others = self._alike(other)
        if others is None:
            return other + self.plain
        return Elements(torch.cat([others, self.tensor]), self._give_up)

    def __iadd__(self, other: list[object]) -> object:
        return self.plain.__iadd__(other)

    def _alike(self, other: object) -> torch.Tensor | None:
        """The numbers of another list, if both are flat and hold whole numbers."""
        if isinstance(other, Elements):
            others = other.tensor
        elif type(other) is list and all(type(each) is int for each in other):
            others = torch.tensor(other, dtype=torch.int64)
        else:
            return None
        are_alike = all(each.dim() == 1 and each.dtype == torch.int64 for each in (self.tensor, others))
        return others.to(self.tensor.device) if are_alike else None

    def __repr__(self) -> str:
        return repr(self.plain)

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):  # NumPy and torch probe for such names
            raise AttributeError(name)
        return getattr(self.plain, name)


class Listed(Elements):
    """For `tolist()`. Its items are linked numbers, and a `for` over it may become a Loop."""

    def __init__(self, tensor: torch.Tensor, give_up: Callable[[], None], link: Link) -> None:
        super().__init__(tensor, give_up)
        self._link = link
        self._given_rows: list[tuple[list[object], list[object]]] = []  # each with a copy

    @property
    def tensor(self) -> torch.Tensor:  # type: ignore[override]
        """Each row is made anew, and so would forget a write."""
        for row, copy in self._given_rows:
            if len(row) != len(copy) or not all(map(operator.is_, row, copy)):
                self._give_up()
        return self._tensor

    def rows(self) -> Iterable[object] | None:
        return iterables.rows_of(self.tensor, lambda: iter(self.plain), self._item)

    def _item(self, row: torch.Tensor) -> object:
        if row.dim() == 0:
            return row.item()
        item = row.tolist()
        if row.dim() > 1 or type(item) is not list:
            self._give_up()
        self._given_rows.append((item, list(item)))
        return item

    def __iter__(self) -> Iterator[object]:
        if not iterables.is_wanted_by_a_for():
            self._link(*BUILTINS)
        rows = self.rows()
        return iter(self.plain if rows is None else rows)

    def __len__(self) -> int:
        self._link(*BUILTINS)
        return super().__len__()

    def __getitem__(self, place: Any) -> Any:
        if type(place) is int or is_linked(place):
            return self._item(self.tensor.select(0, place))
        if type(place) is slice and _only_drops_ends(place) and self.tensor.dim() == 1:
            return Listed(self.tensor[place], self._give_up, self._link)
        return super().__getitem__(place)


def _only_drops_ends(part: slice) -> bool:
    """As `[1:]` and `[:-1]` do. The length of `[:2]` would pass for a static one."""
    drops_the_start = part.start is None or (type(part.start) is int and part.start >= 0)
    drops_the_end = part.stop is None or (type(part.stop) is int and part.stop < 0)
    return drops_the_start and drops_the_end and part.step is None


def list_of(tensor: torch.Tensor, give_up: Callable[[], None], link: Link) -> object:
    """For `tensor.tolist()`. A short list of a fixed length is a real one, with linked numbers."""
    sizes = [item_of(each) for each in tensor.shape]
    static_sizes = [size for size in sizes if type(size) is int]
    if type(sizes[0]) is int and math.prod(static_sizes) <= _MOST_SINGLE_NUMBERS:
        rows = [tensor.select(0, place) for place in range(sizes[0])]
        return [list_of(row, give_up, link) if row.dim() else row.item() for row in rows]
    as_in_python = tensor.dtype if tensor.is_floating_point() else torch.int64
    return Listed(tensor.detach().to(as_in_python, copy=True), give_up, link)
