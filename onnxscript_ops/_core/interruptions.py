"""Letting the error of a signal handler, such as a time limit's, end an export.

It can come at any line. On a side of a branch it would pass for the model's own `raise`, and the file would lack that
side.
"""

from __future__ import annotations

import contextlib
import functools
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Optional

_Handler = Callable[[int, Optional[FrameType]], object]


class _Interrupted(BaseException):
    """It is no `Exception`, so that the model, the exporter and we let it pass."""


@contextlib.contextmanager
def ending_at_an_interruption() -> Iterator[None]:
    """The handler's own error is raised at the end of the block, whatever has become of it inside."""
    errors: list[Exception] = []

    def interrupt(handler: _Handler, number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)
        except Exception as error:
            errors.append(error)
            raise _Interrupted from None

    try:
        with contextlib.ExitStack() as undo:
            for number, handler in _users_handlers().items():
                wrapped = functools.partial(interrupt, handler)
                undo.callback(_put_back, number, handler, wrapped)
                signal.signal(number, wrapped)
            yield
    finally:
        if errors:
            raise errors[0] from None


def _users_handlers() -> dict[int, _Handler]:
    if threading.current_thread() is not threading.main_thread():  # which alone runs them
        return {}
    handlers: dict[int, _Handler] = {}
    for number in signal.valid_signals():
        handler = signal.getsignal(number)
        if callable(handler) and handler is not signal.default_int_handler:
            handlers[number] = handler
    return handlers


def _put_back(number: int, handler: _Handler, wrapped: _Handler) -> None:
    if signal.getsignal(number) is wrapped:  # or else the model has set another
        signal.signal(number, handler)
