"""Keeping Python's garbage collector and its calls cheap during an export."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable, Iterator
from typing import TypeVar

from . import aten

_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_SLOTS_IN_A_LARGE_FRAME = 2**16
_Made = TypeVar("_Made")


@contextlib.contextmanager
def sparing_older_objects() -> Iterator[None]:
    """Our many small objects would set off full collections, each a tenth of a small export's time."""
    if gc.get_freeze_count() or aten.torch_version() < (2, 0):  # there, a conversion needs a full one
        yield
        return
    thresholds = gc.get_threshold()
    gc.freeze()
    if thresholds[0]:  # or else the user has turned collections off
        gc.set_threshold(max(thresholds[0], _OBJECTS_BETWEEN_COLLECTIONS))
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        gc.unfreeze()


def with_room_for_frames(call: Callable[[], _Made]) -> _Made:
    """From 3.11, Python keeps frames in small blocks, and asks the system for one each time that a call needs it.

    torch.export's stacks are so deep that their busiest calls do. This function's frame is so large that it gets a
    block of twice its size, whose other half serves all the frames below it.
    """
    return call()


with_room_for_frames.__code__ = with_room_for_frames.__code__.replace(co_stacksize=_SLOTS_IN_A_LARGE_FRAME)
