"""What stands for a `torch.Size` whose sizes follow the input."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import torch


class LinkedShape(tuple):
    """A `torch.Size` cannot hold our stand-ins for numbers, and in a trace its `numel` is a plain one."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return torch.Size

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            return type(self)(super().__getitem__(place))
        return super().__getitem__(place)

    def numel(self) -> int:
        return math.prod(self)


class WholeShape(LinkedShape):
    """`x.shape != skip.shape` is then one question. As one for each axis, four such branches have 81 paths."""

    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, tuple) or len(other) != len(self):
            return False
        truths = [size == theirs for size, theirs in zip(self, other)]
        if any(each is False for each in truths):
            return False
        open_truths = [each for each in truths if each is not True]
        return not open_truths or bool(functools.reduce(operator.and_, open_truths))

    def __ne__(self, other: object) -> bool:
        return not self == other
