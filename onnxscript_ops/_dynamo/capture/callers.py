"""The model's frames, as seen from inside torch.export."""

from __future__ import annotations

import inspect
import os
import sys
import traceback
from types import CodeType, FrameType

import torch

from ..._core.locations import is_ours
from .. import private_torch

_LAYERS = tuple(os.path.join(os.path.dirname(torch.__file__), each, "") for each in ("distributions", "nn"))


def asking_frame() -> FrameType:
    """Of the code which compares symbolic numbers, or wants the truth of one."""
    frame = sys._getframe(1)
    while frame.f_back and private_torch.passes_on_a_truth(frame):  # `walk_stack` is too slow for every comparison
        frame = frame.f_back
    return frame


def file_behind_the_asker() -> str:
    """The first other file further out, since the asking function may have called itself."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    files = (frame.f_code.co_filename for frame in frames if not private_torch.passes_on_a_truth(frame))
    own = next(files)
    return next(file for file in files if file != own)


def taking_code() -> CodeType:
    """That which wants the plain value of a symbolic number."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return next(frame for frame in frames if not private_torch.passes_on_a_number(frame)).f_code


def spelling_file() -> str:
    """Of the code which wants the text of a symbolic number."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return next(frame.f_code.co_filename for frame in frames if not _is_a_hook_of_texts(frame.f_code))


def _is_a_hook_of_texts(code: CodeType) -> bool:
    return is_ours(code.co_filename) and code.co_name in ("patched", "spell", "_format")


def is_in_a_loop_over_a_tensor() -> bool:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    iteration = inspect.unwrap(torch.Tensor.__iter__).__code__
    return any(frame.f_code is iteration for frame in frames)


def is_a_layer(file: str) -> bool:
    return file.startswith(_LAYERS)
