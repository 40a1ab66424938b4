"""Keeping the numbers of `len(x)` and `x.item()` linked to the graph, so that a test of one is still a question."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Sized
from types import FrameType

import torch

from onnxscript_ops._interface import is_ours, is_the_users


class Restart(BaseException):
    """The run has to begin again. It is no `Exception`, so that the model's own handlers let it pass."""


class Links:
    """Python's `len` makes a plain int of whatever it is given, so a module that needs it gets one of its own."""

    def __init__(self) -> None:
        self.are_allowed, self.are_used = True, False
        self._namespaces: list[dict[str, object]] = []

    def link_len(self) -> None:
        """In the module whose code is asking for the length of a tensor."""
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
        asker = next(frame for frame in frames if not is_ours(frame.f_code.co_filename) and not _dispatches(frame))
        if self.are_allowed and is_the_users(asker.f_code.co_filename) and "len" not in asker.f_globals:
            asker.f_globals["len"] = _linked_len
            self._namespaces.append(asker.f_globals)
            self.are_used = True
            raise Restart

    def undo(self) -> None:
        while self._namespaces:
            del self._namespaces.pop()["len"]


def _dispatches(frame: FrameType) -> bool:
    is_torchs = not is_the_users(frame.f_code.co_filename)
    return is_torchs and frame.f_code.co_name in ("__len__", "handle_torch_function", "__torch_function__")


def _linked_len(sized: Sized) -> int:
    return sized.__len__() if isinstance(sized, torch.Tensor) else len(sized)
