"""What a call of a model changes in all that it holds."""

from __future__ import annotations

import operator
import sys
import types
import weakref
from collections.abc import Callable, Hashable

import torch

from onnxscript_ops._interface import CONTAINERS, PLAIN, Holding, held, is_the_models, is_the_users, leaves

_MOST_LINES_WATCHED = 100_000


class Fingerprint:
    """Tells quickly whether anything has been replaced or written to since. It misses a write through `.data`."""

    def __init__(self, root: object) -> None:
        items = list(held(root))
        self._containers = [each for each in items if isinstance(each, CONTAINERS)]
        self._tensors = [each for each in items if isinstance(each, torch.Tensor) and not each.is_inference()]
        self._before = self._now()

    def _now(self) -> tuple[list[object], list[int]]:
        filled = [each for each in self._containers if each]
        parts = [part for each in filled for part in (dict.values(each) if isinstance(each, dict) else each)]
        return parts, [each._version for each in self._tensors]

    def has_changed(self) -> bool:
        (parts, versions), (old_parts, old_versions) = self._now(), self._before
        return versions != old_versions or len(parts) != len(old_parts) or any(map(operator.is_not, parts, old_parts))


class Snapshot:
    """Tells what has another value since, and where that has happened."""

    def __init__(self, root: object) -> None:
        self._root = root
        # The holdings keep their items alive, so no id is used twice.
        self._marks = {each.path: (each, _mark(each.item)) for each in leaves(root)}

    def changes(self) -> list[Holding]:
        now = {each.path: each for each in leaves(self._root)}
        gone = [holding for path, (holding, _) in self._marks.items() if path not in now]
        return [each for each in now.values() if self._differs(each)] + gone

    def _differs(self, holding: Holding) -> bool:
        return holding.path not in self._marks or self._marks[holding.path][1] != _mark(holding.item)

    def line_that_changes(self, path: tuple[Hashable, ...], call: Callable[[], object]) -> str:
        """The line of the user's after which `call` has first changed what lies at `path`, if one is found."""
        before = _mark(_at(self._root, path))
        lines = list[str]()
        found = list[str]()

        def trace(frame: types.FrameType, event: str, _: object) -> Callable[..., object] | None:
            if found or len(lines) > _MOST_LINES_WATCHED or not _is_the_models(frame):
                return None
            if lines and _mark(_at(self._root, path)) != before:
                found.append(lines[-1])
            elif event == "line":
                lines.append(f"{frame.f_code.co_filename}:{frame.f_lineno}")
            elif event == "return" and frame.f_back and is_the_users(frame.f_back.f_code.co_filename):
                lines.append(f"{frame.f_back.f_code.co_filename}:{frame.f_back.f_lineno}")
            return trace

        outer = sys.gettrace()
        sys.settrace(trace)  # type: ignore[arg-type]
        try:
            call()
        finally:
            sys.settrace(outer)
        return "".join(found)


def _is_the_models(frame: types.FrameType) -> bool:
    """Not the standard library, nor code that it has generated, as for a dataclass."""
    file = frame.f_code.co_filename
    return is_the_models(file) and file != "<string>"


def _mark(item: object) -> Hashable:
    if type(item) in PLAIN:
        return repr(item)
    if type(item) not in weakref.ProxyTypes and isinstance(item, torch.Tensor) and is_plain(item):
        return item.shape, repr(item.detach().sum().item())
    return id(item)


def _at(root: object, path: tuple[Hashable, ...]) -> object:
    """None if nothing lies there."""
    for step in path:
        parts: dict[Hashable, object]
        if isinstance(root, dict):
            parts = root
        elif isinstance(root, (*CONTAINERS, tuple)):
            parts = dict(enumerate(root))
        else:
            parts = getattr(root, "__dict__", {})
        root = parts.get(step)
    return root


def is_plain(tensor: torch.Tensor) -> bool:
    is_dense = tensor.layout == torch.strided and not tensor.is_nested and not tensor.is_meta
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and is_dense
