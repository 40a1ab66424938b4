"""What earlier runs have shown of one `for` statement."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field


class LearnsOfALoop(BaseException):
    """There is a new lesson, so the run must begin again."""


@dataclass
class Lessons:
    """These variables must be marked before the body runs. Each is known by its path."""

    open_axes: dict[Hashable, int] = field(default_factory=dict)  # of the tensors that grow
    running_numbers: set[Hashable] = field(default_factory=set)
