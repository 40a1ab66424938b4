"""A whole number that each round hands to the next, as in `offset += length`.

One run finds the variable. In the next, the body gets an unknown number in its place.
"""

from __future__ import annotations

import torch
from torch.fx import Node

from ..._loops import labels
from ..._loops.labels import Label
from .. import private_torch
from . import markers


def is_running(before: torch.SymInt, after: torch.SymInt, index: torch.SymInt) -> bool:
    """Whether a round seems to compute a variable from its old value, and not afresh from the index."""
    symbols = private_torch.symbols_in(after)
    if symbols & private_torch.symbols_in(index) or not symbols & private_torch.symbols_in(before):
        return False
    return private_torch.expression_of(before) != private_torch.expression_of(after)


class RunningNumber:
    """Made just before the body. `number` is the variable's now, and `start` was that after the first round."""

    def __init__(self, tracer: torch.fx.Tracer, number: torch.SymInt, start: torch.SymInt, label: Label) -> None:
        self._tracer = tracer
        self._number = number
        self._own_value = private_torch.copy_of_a_number(number)
        self._label = label
        self.entering = self._put_in_place_of(number, start, label)

    def leave(self, after: torch.SymInt) -> Node:
        """Have `after` stand for the loop's result. Any other name for the old number gets its own value back."""
        last = private_torch.copy_of_a_number(after)
        private_torch.overwrite_a_number(self._number, self._own_value)
        return self._put_in_place_of(after, last, self._label._replace(role=labels.LEAVE))

    def _put_in_place_of(self, number: torch.SymInt, source: torch.SymInt, label: Label) -> Node:
        """Python's variables cannot be assigned to from here, so the number itself changes."""
        marked = markers.mark(torch.scalar_tensor(source, dtype=torch.int64), label)  # type: ignore[arg-type]
        private_torch.overwrite_a_number(number, marked.item())
        return private_torch.node_of(self._tracer, marked)
