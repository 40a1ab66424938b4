"""Answering, on evidence, where torch.export stops because Python asks for the value of a tensor."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch

from .._core.locations import describe, is_the_users
from . import private_torch, raising_branches
from .stored_values import StoredValues

_LAYERS = tuple(os.path.join(os.path.dirname(torch.__file__), each, "") for each in ("distributions", "nn"))


class DataBranches:
    """For one export. Without evidence, torch.export's own error stands."""

    def __init__(self, model: Any, on_fix: Callable[[str, str, str], None]) -> None:
        self._stored, self._on_fix = StoredValues(model), on_fix

    def answer(self, number: Any) -> Any:
        """The value of a symbolic number, or None."""
        frames = [*_callers()]
        where = describe("", ((frame.f_code.co_filename, str(frame.f_lineno)) for frame in frames))
        if (value := self._stored.value_of(number)) is not None:
            self._on_fix("aten::item", "a number that follows from stored tensors is fixed at export", where)
            return number.pytype(value)
        asker = next((each for each in frames if not private_torch.is_passing_on(each)), None)
        if number.pytype is not bool or asker is None or not _is_model_code(asker):
            return None
        value = raising_branches.way_on(asker)
        if value is None or raising_branches.may_be_caught(filter(_is_model_code, frames)):
            return None
        self._on_fix("aten::is_nonzero", "a branch that only raises is left out", where)
        return value


def _callers() -> Iterator[FrameType]:
    """From the inside out, as far as the call of the model."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not private_torch.starts_the_capture(frame):
        yield frame
        frame = frame.f_back


def _is_model_code(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return is_the_users(file) or file.startswith(_LAYERS)
