"""All that a model holds, and what a call of it changes."""

from __future__ import annotations

import operator
import os
import sys
import types
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from typing import NamedTuple

import torch

from onnxscript_ops._interface import is_ours, is_the_users

CONTAINERS = (dict, list, set, deque)
_MOST_NESTED_OBJECTS = 2  # further from a module lie trainers, loggers and data sets, which are not the model's
_OPAQUE = (torch.Tensor, type, types.ModuleType, types.FunctionType, types.MethodType)
_PLAIN = {int, float, bool, str, type(None)}
_MOSTLY_EMPTY = {OrderedDict, dict, set}  # a module has a dozen, for its hooks
_REGISTRIES = ("_modules", "_parameters", "_buffers")  # whose entries a module shows as its attributes
_MOST_LINES_WATCHED = 100_000


class Holding(NamedTuple):
    path: tuple[Hashable, ...]  # the attributes, keys and positions that lead to it
    item: object

    @property
    def name(self) -> str:
        return ".".join(str(step) for step in self.path if step not in _REGISTRIES)


def _parts(item: object, depth: int) -> tuple[Collection[object], int]:
    """What an item holds, and how many plain objects those lie in. An object holds one dict, of its attributes."""
    if type(item) in weakref.ProxyTypes or isinstance(item, _OPAQUE):
        return (), depth
    if isinstance(item, (*CONTAINERS, tuple)):
        if isinstance(item, dict):
            return item.values(), depth
        return item, depth
    if isinstance(item, torch.nn.Module):
        return [vars(item)], 0
    if depth < _MOST_NESTED_OBJECTS and hasattr(item, "__dict__"):
        return [vars(item)], depth + 1
    return (), depth + 1


def held(root: object) -> Iterator[object]:
    """Each object once, but for numbers and strings. Every export needs this, so it makes no names."""
    pending = deque([(root, 0)])
    seen = set[int]()
    while pending:
        item, depth = pending.popleft()
        if id(item) not in seen and type(item) not in weakref.ProxyTypes:
            seen.add(id(item))
            yield item
            if type(item) not in _MOSTLY_EMPTY or item:
                parts, depth = _parts(item, depth)
                pending += [(each, depth) for each in parts if type(each) not in _PLAIN]


def leaves(root: object) -> Iterator[Holding]:
    """All that holds nothing more, numbers and strings too."""
    pending = deque([(Holding((), root), 0)])
    seen = set[int]()
    while pending:
        holding, depth = pending.popleft()
        path, item = holding
        parts, depth = _parts(item, depth)
        is_container = type(item) not in weakref.ProxyTypes and isinstance(item, (*CONTAINERS, tuple))
        if not parts and not is_container:
            yield holding
        elif id(item) not in seen:
            seen.add(id(item))
            keys: Iterable[object]
            if isinstance(item, dict):
                keys = item
            else:
                keys = range(len(parts))
            if is_container:
                paths = [(*path, key) for key in keys]
            else:
                paths = [path]
            pending += [(Holding(*each), depth) for each in zip(paths, parts)]


class Fingerprint:
    """Tells quickly whether anything has been replaced or written to since. It misses a write through `.data`."""

    def __init__(self, root: object) -> None:
        items = list(held(root))
        self._containers = [each for each in items if isinstance(each, CONTAINERS)]
        self._tensors = [each for each in items if isinstance(each, torch.Tensor) and not each.is_inference()]
        self._before = self._now()

    def _now(self) -> tuple[list[object], list[int]]:
        filled = [each for each in self._containers if each]
        parts = [part for each in filled for part in (each.values() if isinstance(each, dict) else each)]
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
    """Not the standard library, nor code that it has generated for us."""
    file = frame.f_code.co_filename
    caller = frame.f_back
    is_pythons = os.path.dirname(file) == os.path.dirname(os.__file__)
    return is_the_users(file) and not is_pythons and not (caller and is_ours(caller.f_code.co_filename))


def _mark(item: object) -> Hashable:
    if type(item) in _PLAIN:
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
