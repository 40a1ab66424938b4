"""Running a model on an input that nobody has given."""

from __future__ import annotations

import contextlib
import io
import logging
import sys
import warnings
from collections.abc import Iterator


@contextlib.contextmanager
def unheard() -> Iterator[list[warnings.WarningMessage]]:
    """What it prints, logs or warns there would mislead. A debugger finds no input."""
    with contextlib.ExitStack() as undo:
        undo.enter_context(contextlib.redirect_stdout(io.StringIO()))
        undo.enter_context(contextlib.redirect_stderr(io.StringIO()))
        undo.callback(setattr, sys, "stdin", sys.stdin)
        sys.stdin = io.StringIO()
        undo.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.CRITICAL)
        caught = undo.enter_context(warnings.catch_warnings(record=True))
        warnings.simplefilter("always")
        yield caught
