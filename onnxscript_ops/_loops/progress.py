"""What the rounds of one loop have done to Python's variables and lists."""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType
from typing import Generic

import torch

from .._core.rolling import CannotRoll
from . import lists, number_lists
from .variables import Node, Variables


class Progress(Generic[Node]):
    """Made when the first round has ended. `frame` is that of the `for`, and `kind` the type of the run's tensors.

    The second round may change anything. From then on only tensors may change, and the same lists must grow.
    """

    def __init__(
        self, frame: FrameType, kind: type, node_of: Callable[[torch.Tensor], Node | None], where: str
    ) -> None:
        self._frame = frame
        self._node_of = node_of
        self._where = where
        candidates = lists.every_list()
        self.lists = lists.lists_of_tensors(candidates, kind) + number_lists.among(candidates, kind)
        self.at_first = Variables(frame, node_of)
        self.latest = self.at_first

    @property
    def _must_be_steady(self) -> bool:
        return self.latest is not self.at_first

    @property
    def lists_of_numbers(self) -> list[number_lists.GrowingNumbers]:
        return [each for each in self.lists if isinstance(each, number_lists.GrowingNumbers)]

    def note_lists(self, rounds: int = 1) -> None:
        """After so many more rounds."""
        growing = [each for each in self.lists if each.notes_more(rounds)]
        if self._must_be_steady and len(growing) < len(self.lists):
            raise CannotRoll(self._where, "a list that it adds to does not grow by one tensor in every round")
        self.lists = growing

    def note_variables(self) -> None:
        """After `note_lists`."""
        for each in self.lists:
            each.show_only_the_newest()
        variables = Variables(self._frame, self._node_of)
        for each in self.lists:
            each.show_all()
        if self._must_be_steady and (changed := variables.first_change_since(self.latest)):
            raise CannotRoll(self._where, f"it changes `{changed}`, which is no tensor")
        self.latest = variables
