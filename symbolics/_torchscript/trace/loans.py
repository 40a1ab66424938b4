"""The tensors that borrow the memory of NumPy arrays in a trace, which runs on that memory itself."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch

from onnxscript_ops._interface import Loans, Run, aten, is_borrowed

from .. import private_torch
from . import callers, writes

if TYPE_CHECKING:
    from .watcher import Watcher


def takes_an_array(arguments: Iterable[object]) -> bool:
    """As `torch.tensor(array)` and `x[:, array]` do."""
    return any(isinstance(each, np.ndarray) for each in aten.items_among(arguments))


class TracedLoans(Loans):
    def __init__(self, watcher: Watcher, run: Run) -> None:
        super().__init__(private_torch.not_tracing)
        self._watcher = watcher
        self._run = run
        self._last_seen: torch.Node | None = None

    def after_a_conversion(self, result: object) -> None:
        """Of an array. The result may be a copy, while the graph's constant is none."""
        nodes = self._watcher.trace.nodes_after(self._last_seen)
        if nodes:
            self._last_seen = nodes[-1]
        for constant in filter(writes.is_a_tensor_constant, nodes):
            if is_borrowed(constant.t("value")):
                writes.give_its_own_copy(constant)
        if isinstance(result, torch.Tensor) and is_borrowed(result) and not self.borrowers_among([result]):
            self.add(result, result)

    def after_a_call(self, written: Sequence[torch.Tensor]) -> None:
        self.after_a_write(written)
        if any(map(self._watcher.changes, self.borrowers_among(written))):
            self._run.signs.note_write_to_an_array(callers.place_in_the_model().where)
