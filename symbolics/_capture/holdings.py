"""All that a model holds, and what a call of it changes."""

from __future__ import annotations

import sys
import types
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

import torch

from onnxscript_ops._interface import is_ours, is_the_users

CONTAINERS = (dict, list, set, deque)
_MOST_NESTED_OBJECTS = 2  # further from a module lie trainers, loggers and data sets, which are not the model's
_OPAQUE = (torch.Tensor, type, types.ModuleType, types.FunctionType, types.MethodType)
_PLAIN = (int, float, bool, str, type(None))
_REGISTRIES = ("_modules", "_parameters", "_buffers")  # whose entries a module shows as its attributes
_MOST_LINES_WATCHED = 100_000


class Holding(NamedTuple):
    path: tuple[Hashable, ...]  # the attributes, keys and positions that lead to it
    item: object

    @property
    def name(self) -> str:
        return ".".join(str(step) for step in self.path if step not in _REGISTRIES)


def walk(root: object) -> Iterator[Holding]:
    """An object's attributes come as one dict, under the object's own path."""
    pending, seen = deque([(Holding((), root), 0)]), set[int]()
    while pending:
        holding, depth = pending.popleft()
        path, item = holding
        yield holding
        if type(item) in _PLAIN or type(item) in weakref.ProxyTypes or id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, (*CONTAINERS, tuple)):
            entries = item.items() if isinstance(item, dict) else enumerate(item)
            pending.extend((Holding((*path, key), each), depth) for key, each in entries)
        elif isinstance(item, torch.nn.Module):
            pending.append((Holding(path, vars(item)), 0))
        elif depth < _MOST_NESTED_OBJECTS and not isinstance(item, _OPAQUE) and hasattr(item, "__dict__"):
            pending.append((Holding(path, vars(item)), depth + 1))


class Snapshot:
    """Tells what has been replaced or written to since. It misses a write through `.data`, unless it `reads_values`."""

    def __init__(self, root: object, reads_values: bool = False) -> None:
        self._root, self._reads_values = root, reads_values
        # The holdings keep their items alive, so no id is used twice.
        self._marks = {each.path: (each, self._mark(each.item)) for each in walk(root) if _is_a_leaf(each.item)}

    def changes(self) -> list[Holding]:
        now = {each.path: each for each in walk(self._root) if _is_a_leaf(each.item)}
        gone = [holding for path, (holding, _) in self._marks.items() if path not in now]
        return [each for each in now.values() if self._differs(each.path, each.item)] + gone

    def _differs(self, path: tuple[Hashable, ...], item: object) -> bool:
        return path not in self._marks or self._marks[path][1] != self._mark(item)

    def _mark(self, item: object) -> Hashable:
        if type(item) in _PLAIN:
            return repr(item)
        if type(item) in weakref.ProxyTypes or not isinstance(item, torch.Tensor):
            return id(item)
        if self._reads_values and is_plain(item):
            return item.shape, repr(item.detach().sum().item())
        return id(item), None if item.is_inference() else item._version

    def line_that_changes(self, path: tuple[Hashable, ...], call: Callable[[], object]) -> str:
        """The line of the user's after which `call` has first changed what lies at `path`, if one is found."""
        before, lines, found = self._mark(_at(self._root, path)), list[str](), list[str]()

        def trace(frame: types.FrameType, event: str, _: object) -> Callable[..., object] | None:
            if found or len(lines) > _MOST_LINES_WATCHED or not _is_the_models(frame):
                return None
            if lines and self._mark(_at(self._root, path)) != before:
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
    """Not the standard library, where our own code calls it."""
    return is_the_users(frame.f_code.co_filename) and not (frame.f_back and is_ours(frame.f_back.f_code.co_filename))


def _is_a_leaf(item: object) -> bool:
    return type(item) in weakref.ProxyTypes or not isinstance(item, (*CONTAINERS, tuple))


def _at(root: object, path: tuple[Hashable, ...]) -> object:
    """None if nothing lies there."""
    for step in path:
        if isinstance(root, (*CONTAINERS, tuple)):
            root = (root if isinstance(root, dict) else dict(enumerate(root))).get(step)
        else:
            root = getattr(root, "__dict__", {}).get(step)
    return root


def is_plain(tensor: torch.Tensor) -> bool:
    is_dense = tensor.layout == torch.strided and not tensor.is_nested and not tensor.is_meta
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and is_dense
