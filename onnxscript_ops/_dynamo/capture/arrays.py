"""`tolist()` and `numpy()` under torch.export, where a tensor has no elements."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch

from ..._core import aten
from ..._core.errors import UnsupportedError
from ..._core.locations import users_line
from ..._core.questions import Run
from .. import private_torch
from .habits import Habits
from .numbers import FIXED, Watched


class Arrays:
    """Those of one run."""

    def __init__(self, watched: Watched, run: Run, habits: Habits) -> None:
        self._watched = watched
        self._run = run
        self._habits = habits
        self._copied: list[tuple[torch.Tensor, int, str]] = []  # each with its count of writes, and the place

    def to_list(self, original: Callable[[torch.Tensor], object], x: torch.Tensor) -> object:
        if not self._watched.is_watching or not any(map(aten.is_symbolic, x.shape)):  # torch links those itself
            return original(x)
        linked = self._run.linked_elements(x, list)
        if linked is None:  # from 2.16, torch's own would never end
            return [row.tolist() for row in x]
        return linked

    def to_numpy(self, x: torch.Tensor) -> object:
        node = private_torch.node_of(self._watched.graph.tracer, x)
        if node is None or self._watched.graph.varies(node):
            linked = self._run.linked_elements(x, np.ndarray) if x.dim() else None
            return _fail_as_torch_does(x) if linked is None else linked
        if not self._habits.guards_every_number:  # the exporter's strict capture may follow NumPy
            self._habits.lost_number_at = users_line()
            return _fail_as_torch_does(x)
        value = self._watched.constants.of(node)
        if not isinstance(value, torch.Tensor):
            return _fail_as_torch_does(x)
        self._run.on_fix("aten::item", FIXED, users_line())
        self._copied.append((x, x._version, users_line()))
        with aten.eager_mode(), aten.without_function_modes():
            array = value.detach().numpy().copy()
        array.flags.writeable = False
        return array

    def refuse_stale_copies(self) -> None:
        """In PyTorch, an array shows a later write to its tensor."""
        for x, writes, where in self._copied:
            if x._version != writes:
                raise UnsupportedError(
                    f"The model cannot be exported: it writes to a tensor whose NumPy array it has taken in {where}. "
                    "Take the array of a clone."
                )


def _fail_as_torch_does(x: torch.Tensor) -> object:
    with aten.without_function_modes():
        return x.numpy()
