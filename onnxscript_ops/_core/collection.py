"""Keeping Python's garbage collector cheap during an export."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

from . import aten

_OBJECTS_BETWEEN_COLLECTIONS = 50_000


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
