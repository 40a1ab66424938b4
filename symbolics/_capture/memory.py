"""Stopping an eager call or a trace before it takes all memory.

A capture on stand-ins costs nothing at a batch of 2,048 and a length of 2,048. The model itself may need more than the
machine has, and then the system ends the whole process.
"""

from __future__ import annotations

import math
from typing import Any

import torch

from onnxscript_ops._interface import aten

_HARMLESS_BYTES = 2**27
_MOST_GROWTH = 16


class TooLarge(BaseException):
    """It is no `Exception`, so that the model's own handlers let it pass."""


def most_bytes(in_the_example: int) -> int:
    """Of one tensor, given the largest in the example's call."""
    return max(_HARMLESS_BYTES, _MOST_GROWTH * in_the_example)


class MemoryLimit(torch.overrides.TorchFunctionMode):
    """On the size of one tensor. Until `tighten` there is none."""

    def __init__(self) -> None:
        super().__init__()
        self._most_bytes = math.inf
        self._largest = 0

    def tighten(self) -> None:
        """After the call on the example, by which later ones are measured."""
        self._most_bytes = most_bytes(self._largest)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for each in aten.as_list(result):
            if isinstance(each, torch.Tensor):
                self._note(each.numel() * each.element_size())
        return result

    def _note(self, size: int) -> None:
        if size > self._most_bytes:
            raise TooLarge
        self._largest = max(self._largest, size)
