"""Keeping Python's garbage collector cheap during an export."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

from . import aten


@contextlib.contextmanager
def sparing_older_objects() -> Iterator[None]:
    """Our many small objects would set off full collections, each a tenth of a small export's time."""
    if gc.get_freeze_count() or aten.torch_version() < (2, 0):  # there, a conversion needs a full one
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
