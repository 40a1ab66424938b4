"""Seeing each operator of an eager run."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from onnxscript_ops._interface import aten

# Takes an operator, its arguments and its keyword arguments, and gives its result.
Handler = Callable[[Callable[..., Any], tuple, dict[str, object]], object]


def dispatching_to(handler: Handler) -> contextlib.AbstractContextManager[object]:
    return _mode_class()(handler)


@functools.cache
def _mode_class() -> Callable[[Handler], contextlib.AbstractContextManager[object]]:
    """torch's base class is slow to import."""

    class Dispatching(aten.dispatch_mode()):  # type: ignore[misc]
        def __init__(self, handler: Handler) -> None:
            super().__init__()
            self._handler = handler

        def __torch_dispatch__(
            self, func: Callable[..., Any], types: object, args: tuple = (), kwargs: dict[str, object] | None = None
        ) -> object:
            return self._handler(func, args, kwargs or {})

    return Dispatching
