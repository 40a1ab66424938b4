"""What stands for a sparse tensor under torch.export."""

from __future__ import annotations

from contextlib import AbstractContextManager

import torch

from ..._core import aten
from ..._sparse.entries import Entries
from .. import private_torch


class ExportedSparse:
    def is_at_work(self) -> bool:
        return private_torch.current_tracer() is not None

    def apart(self) -> AbstractContextManager[object]:
        return aten.eager_mode()

    def stand_in_for(self, made: Entries) -> torch.Tensor:
        """An empty one will do, since torch.export takes back whatever the model keeps."""
        with self.apart():
            return torch.zeros(0, device="cpu").to_sparse()

    def admit(self, stored: torch.Tensor) -> None:
        """torch.export leaves it alone until an operator takes it."""
