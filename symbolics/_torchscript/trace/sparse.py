"""What stands for a sparse tensor in a trace."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import cast

import torch

from onnxscript_ops._interface import Entries, StandIn, aten

from .. import private_torch


class TracedSparse:
    def is_at_work(self) -> bool:
        return private_torch.graph_being_traced() is not None

    def apart(self) -> AbstractContextManager[object]:
        return private_torch.not_tracing()

    def stand_in_for(self, made: Entries) -> torch.Tensor:
        """The model may keep it after the export, so it has the true values."""
        with self.apart():
            size = [_plain(each) for each in made.size]
            indices = made.indices.detach()
            listed = torch.sparse_coo_tensor(indices, made.values.detach(), size, is_coalesced=made.is_coalesced)
            stand_in = listed.to_sparse(layout=made.layout)
        self.admit(stand_in)
        return stand_in

    def admit(self, stored: torch.Tensor) -> None:
        """The tracer needs a value for each argument of an autograd.Function. This one cannot be exported."""
        with aten.without_function_modes():
            placeholder = torch.zeros(0, device="cpu").to_sparse()
        private_torch.set_traced_value(stored, private_torch.traced_value(placeholder))


def _plain(size: object) -> int:
    """Without the watcher taking it for a number that the model has lost."""
    return int(cast(int, size.plain if isinstance(size, StandIn) else size))
