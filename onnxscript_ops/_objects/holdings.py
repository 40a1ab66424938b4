"""Going through all that a model holds, its modules' attributes included. `structure` is for a call's arguments."""

from __future__ import annotations

import types
import weakref
from collections import OrderedDict, deque
from collections.abc import Collection, Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import torch

from .._core.questions import StandIn
from .structure import SYMBOLIC

if TYPE_CHECKING:
    from typing_extensions import TypeGuard

CONTAINERS = (dict, list, set, deque)
_MOST_NESTED_OBJECTS = 2  # further from a module lie trainers, loggers and data sets, which are not the model's
_OPAQUE = (torch.Tensor, *SYMBOLIC, StandIn, type, types.ModuleType, types.FunctionType, types.MethodType)
PLAIN = {int, float, bool, str, type(None)}
_MOSTLY_EMPTY = {OrderedDict, dict, set}  # a module has a dozen, for its hooks
_REGISTRIES = ("_modules", "_parameters", "_buffers")  # whose entries a module shows as its attributes


class Holding(NamedTuple):
    path: tuple[Hashable, ...]  # the attributes, keys and positions that lead to it
    item: object

    @property
    def name(self) -> str:
        return ".".join(str(step) for step in self.path if step not in _REGISTRIES)


def _is_a_container(item: object) -> TypeGuard[Collection[object]]:
    """By its real type, since a proxy may pass for one."""
    return issubclass(type(item), (*CONTAINERS, tuple))


def _parts(item: object, depth: int) -> tuple[Collection[object], int]:
    """What an item holds, and how many plain objects those lie in. An object holds one dict, of its attributes."""
    if type(item) in weakref.ProxyTypes or isinstance(item, _OPAQUE):
        return (), depth
    if _is_a_container(item):
        if isinstance(item, dict):
            return dict.values(item), depth  # an OrderedDict would hash its keys, which may be sizes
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
                pending += [(each, depth) for each in parts if type(each) not in PLAIN]


def leaves(root: object) -> Iterator[Holding]:
    """All that holds nothing more, numbers and strings too."""
    pending = deque([(Holding((), root), 0)])
    seen = set[int]()
    while pending:
        holding, depth = pending.popleft()
        path, item = holding
        parts, depth = _parts(item, depth)
        is_container = _is_a_container(item)
        if not parts and not is_container:
            yield holding
        elif id(item) not in seen:
            seen.add(id(item))
            keys: Iterable[object]
            if isinstance(item, dict):
                keys = dict.keys(item)
            else:
                keys = range(len(parts))
            if is_container:
                paths = [(*path, key) for key in keys]
            else:
                paths = [path]
            pending += [(Holding(*each), depth) for each in zip(paths, parts)]
