"""Giving each eager draw its number, also when the backward pass makes it a second time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from onnxscript_ops._interface import UnsupportedError

from .private_torch import is_in_a_backward_pass

# From the number, kind, shape and dtype of a draw to its values.
Source = Callable[[int, str, tuple[int, ...], torch.dtype], np.ndarray]


@dataclass
class Numbering:
    source: Source
    next_number: int = 0
    is_a_recomputation: bool = False

    def draw(self, kind: str, shape: tuple[int, ...], dtype: torch.dtype) -> np.ndarray:
        if is_in_a_backward_pass() and not self.is_a_recomputation:
            raise UnsupportedError(
                "A draw in the backward pass cannot be replayed: it may repeat one of the forward pass, and would get "
                "other noise. Checkpoint with torch.utils.checkpoint, or turn checkpointing off."
            )
        self.next_number += 1
        return self.source(self.next_number - 1, kind, shape, dtype)

    def from_here_again(self) -> Numbering:
        """For a later recomputation of what is drawn next."""
        return Numbering(self.source, self.next_number, is_a_recomputation=True)
