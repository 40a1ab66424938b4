"""What stands for `x.tolist()` or `x.numpy()`, where torch may only make a tensor of the numbers again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch


class Elements(Sequence):
    """`read` takes the numbers out of the graph as a `kind`, and is called only once Python looks at them."""

    def __init__(self, x: torch.Tensor, read: Callable[[torch.Tensor], Any], kind: type) -> None:
        if kind is list:
            self.tensor = x.clone()
        else:  # an array shares its tensor's memory, and shows what is written to that later
            self.tensor = x.detach()
        self._read = read
        self._kind = kind
        self._numbers: Any = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance(lengths, list)`."""
        return self._kind

    def _plain(self) -> Any:
        if self._numbers is None:
            self._numbers = self._read(self.tensor)
        return self._numbers

    def as_a_tensor(self) -> object:
        """Once Python has had the numbers, it may have changed them."""
        if self._numbers is None:
            return self.tensor
        return self._numbers

    def tolist(self) -> object:
        if self._numbers is None:
            return Elements(self.tensor, lambda x: self._read(x).tolist(), list)
        return self._numbers.tolist()

    def __len__(self) -> int:
        return len(self._plain())

    def __getitem__(self, place: Any) -> Any:
        return self._plain()[place]

    def __eq__(self, other: object) -> Any:
        return self._plain() == other

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):  # torch asks every argument for `__torch_function__`
            raise AttributeError(name)
        return getattr(self._plain(), name)
