"""What earlier runs have shown of one `for` statement."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Set
from dataclasses import dataclass, field

from onnxscript_ops._interface import CannotRoll

from ...._capture.links import Restart

_MOST_RESTARTS = 4


@dataclass
class Lessons:
    """The variables that change must be marked before the body is traced. Each is known by its path."""

    changing: set[Hashable] = field(default_factory=set)
    growing: dict[Hashable, int] = field(default_factory=dict)  # with the axis whose size changes
    overwritten: set[Hashable] = field(default_factory=set)  # which change too, but are taken not to be read first
    _restarts: int = 0

    def learn(
        self, changing: Set[Hashable], growing: Mapping[Hashable, int], overwritten: Set[Hashable], where: str
    ) -> None:
        """If any of that is new, the run begins again."""
        if changing <= self.changing and growing.keys() <= self.growing.keys() and overwritten <= self.overwritten:
            return
        if self._restarts == _MOST_RESTARTS:
            raise CannotRoll(where, "it changes other variables each time that it runs")
        self._restarts += 1
        self.changing |= changing
        self.growing.update(growing)
        self.overwritten |= overwritten
        raise Restart
