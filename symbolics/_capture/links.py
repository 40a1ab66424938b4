"""Keeping the numbers of `len(x)`, `max(n, 1)`, `range(0, n, 512)` and `x.item()` linked to the graph."""

from __future__ import annotations

import functools
import operator
import sys
import traceback
from collections.abc import Mapping, Sequence, Sized
from types import FrameType
from typing import Any

import numpy as np
import torch

from onnxscript_ops._interface import is_ours, is_the_users

_DISPATCHERS = ("__len__", "__index__", "int_", "handle_torch_function", "__torch_function__")


class Restart(BaseException):
    """The run has to begin again. It is no `Exception`, so that the model's own handlers let it pass."""


class Links:
    """Python's `len` makes a plain int of a size, and `max` a branch. So a module that needs it gets its own."""

    def __init__(self) -> None:
        self.are_allowed, self.are_used = True, False
        self._shadowed: list[tuple[dict[str, object], str]] = []

    def link_builtins(self, wanted: Sequence[str]) -> None:
        """In the module whose code is asking about a tensor."""
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
        asker = next(frame for frame in frames if not is_ours(frame.f_code.co_filename) and not _dispatches(frame))
        names = [name for name in wanted if name not in asker.f_globals]
        if not names or not self.are_allowed or not is_the_users(asker.f_code.co_filename):
            return
        for name in names:
            asker.f_globals[name] = _LINKED[name]
            self._shadowed.append((asker.f_globals, name))
        self.are_used = True
        raise Restart

    def undo(self) -> None:
        while self._shadowed:
            namespace, name = self._shadowed.pop()
            del namespace[name]


def _dispatches(frame: FrameType) -> bool:
    is_torchs = not is_the_users(frame.f_code.co_filename)
    return is_torchs and frame.f_code.co_name in _DISPATCHERS


def _len(sized: Sized) -> int:
    return sized.__len__() if isinstance(sized, torch.Tensor) else len(sized)


def _max(*args: object, **options: object) -> object:
    sizes = _traced_sizes(args, options)
    return functools.reduce(torch.maximum, sizes) if sizes else max(*args, **options)  # type: ignore[call-overload]


def _min(*args: object, **options: object) -> object:
    sizes = _traced_sizes(args, options)
    return functools.reduce(torch.minimum, sizes) if sizes else min(*args, **options)  # type: ignore[call-overload]


def _traced_sizes(args: Sequence[object], options: Mapping[str, object]) -> list[torch.Tensor]:
    """The arguments as tensors, if they are all whole numbers and some are traced. torch.export does this itself."""
    items = args[0] if len(args) == 1 and isinstance(args[0], (list, tuple)) else args
    tensors = [each for each in items if isinstance(each, torch.Tensor)]
    if options or not tensors or not torch.jit.is_tracing() or not all(map(_is_whole_number, items)):
        return []
    return [each if isinstance(each, torch.Tensor) else torch.tensor(each, device=tensors[0].device) for each in items]


def _is_whole_number(item: object) -> bool:
    return type(item) is int or (isinstance(item, torch.Tensor) and item.dim() == 0 and item.dtype == torch.int64)


class _RangeType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, range)

    def __call__(cls, *bounds: Any) -> range:
        """With a step, many sizes give one range. Only its length then has to leave the graph."""
        if len(bounds) != 3 or type(bounds[0]) is not int or type(bounds[2]) is not int or bounds[2] <= 1:
            return range(*bounds)
        start, stop, step = bounds
        if type(stop) is int or isinstance(stop, np.integer):
            return range(*bounds)
        return range(start, start + operator.index((stop - start + (step - 1)) // step) * step, step)


_LINKED: dict[str, object] = {"len": _len, "max": _max, "min": _min, "range": _RangeType("range", (), {})}
