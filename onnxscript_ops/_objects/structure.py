"""Taking arguments and results apart by their structure, and putting other values in their places.

A *container* is what torch's pytree knows: a tuple, a list, a dict, or a class that somebody has registered. An
*object* is anything else that the exporters do not take, such as a cache, a dataclass or a generator.
"""

from __future__ import annotations

import enum
import logging
import types
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import torch
from torch.utils import _pytree as pytree

Path = tuple[Hashable, ...]  # attributes, keys and positions
_Root = TypeVar("_Root")

NUMBERS = (bool, int, float)
# An array is data. If we hid it from the exporter, the file would hold the example's.
_LEFT_TO_TORCH = (torch.Tensor, *NUMBERS, str, type(None), np.ndarray, np.generic, torch.ScriptObject)
SYMBOLIC = tuple(getattr(torch, name) for name in ("SymInt", "SymFloat", "SymBool") if hasattr(torch, name))
_CODE = (type, types.ModuleType, types.FunctionType, types.MethodType, torch.nn.Module)
_CLOSED = (*_CODE, enum.Enum, logging.Logger)  # whose attributes are no part of a call


class Leaf(NamedTuple):
    path: Path
    item: Any
    is_in_an_object: bool = False

    @property
    def name(self) -> str:
        return name_of(self.path)


def name_of(path: Path) -> str:
    return ".".join(map(str, path))


def is_container(item: object) -> bool:
    return pytree._get_node_type(item) in pytree.SUPPORTED_NODES


def is_object(item: object) -> bool:
    return not isinstance(item, (*_LEFT_TO_TORCH, *SYMBOLIC)) and not is_container(item)


def parts_of(item: object) -> dict[Hashable, object]:
    if is_container(item):
        return _children(item)
    if not _is_open_object(item):
        return {}
    return {**_entries(item), **_attributes(item)}


def leaves(root: object, is_leaf: Callable[[object], bool] = lambda item: False) -> list[Leaf]:
    """All that holds nothing more, in order. An object that is there twice is entered once."""
    return [each for each in _walk(Leaf((), root), is_leaf, set()) if is_leaf(each.item) or not _can_hold(each.item)]


def outer_leaves(root: object) -> list[Leaf]:
    """What torch's pytree sees, to which an object is a leaf."""
    return leaves(root, is_leaf=is_object)


def tensors_in(root: object) -> list[Leaf]:
    return [each for each in leaves(root) if isinstance(each.item, torch.Tensor)]


def objects_in(root: object) -> list[Leaf]:
    """Those inside other objects too."""
    return [each for each in _walk(Leaf((), root), lambda item: False, set()) if is_object(each.item)]


def with_outer_leaves(root: _Root, replace: Callable[[Leaf], object]) -> _Root:
    """New containers, in which each outer leaf is replaced."""

    def rebuilt(path: Path, item: object) -> object:
        if not is_container(item):
            return replace(Leaf(path, item))
        return _container_like(item, [rebuilt((*path, key), part) for key, part in _children(item).items()])

    return cast(_Root, rebuilt((), root))


def map_tensors(function: Callable[[torch.Tensor], torch.Tensor], root: _Root) -> _Root:
    """With each tensor in a container replaced. One that is there twice stays one, and what has not changed stays."""
    made: dict[int, torch.Tensor] = {}

    def rebuilt(item: object) -> object:
        if isinstance(item, torch.Tensor):
            if id(item) not in made:
                made[id(item)] = function(item)
            return made[id(item)]
        parts = _children(item) if is_container(item) else _entries(item)
        new_parts = [rebuilt(part) for part in parts.values()]
        if all(new is old for new, old in zip(new_parts, parts.values())):
            return item
        if is_container(item):
            return _container_like(item, new_parts)
        # The tracer takes a subclass of dict, list or tuple for the plain one.
        if isinstance(item, dict):
            return dict(zip(parts, new_parts))
        return new_parts if isinstance(item, list) else tuple(new_parts)

    return cast(_Root, rebuilt(root))


def snapshot(item: object) -> object:
    """A copy, if it is a leaf that can change in place and is no tensor."""
    if not isinstance(item, (np.ndarray, set, bytearray)):
        return item
    return item.copy()


class Loan:
    """Puts other values into the caller's own objects, and takes back all that happens to those objects.

    A copy would not be the object that the model may know by identity, and not every object can be copied.
    """

    def __init__(self) -> None:
        self._originals: dict[int, tuple[object, dict[Hashable, object], dict[Hashable, object]]] = {}

    def filled(self, root: _Root, values: Mapping[Path, object]) -> _Root:
        """`root` with each of `values` at its path. Its containers are new ones."""
        return cast(_Root, self._filled((), root, values))

    def take_back(self) -> None:
        for item, entries, attributes in self._originals.values():
            _refill(item, entries, attributes)
        self._originals = {}

    def _filled(self, path: Path, item: object, values: Mapping[Path, object]) -> object:
        """The item with `values` at their paths. A container is rebuilt; an object is changed, until taken back."""
        if not _can_hold(item) or id(item) in self._originals:
            return values.get(path, snapshot(item))
        if is_object(item) and not isinstance(item, tuple):
            self._originals[id(item)] = item, _entries(item), _attributes(item)
        parts = {key: self._filled((*path, key), part, values) for key, part in parts_of(item).items()}
        if is_container(item):
            return _container_like(item, list(parts.values()))
        entries = {key: parts[key] for key in _entries(item)}
        if isinstance(item, tuple):
            is_unchanged = all(new is old for new, old in zip(entries.values(), item))
            if is_unchanged:
                return item
            return type(item)(entries.values())
        _refill(item, entries, {name: parts[name] for name in _attributes(item)})
        return item


def _walk(place: Leaf, is_leaf: Callable[[object], bool], entered: set[int]) -> Iterator[Leaf]:
    """This place and all below it, entering each object once."""
    path, item, is_in_an_object = place
    if id(item) in entered:
        return
    yield place
    if is_leaf(item):
        return
    if _is_open_object(item) and not isinstance(item, tuple):  # the numbers in a torch.Size count as they are
        entered.add(id(item))
        is_in_an_object = True
    for key, part in parts_of(item).items():
        yield from _walk(Leaf((*path, key), part, is_in_an_object), is_leaf, entered)


def _can_hold(item: object) -> bool:
    return is_container(item) or _is_open_object(item)


def _is_open_object(item: object) -> bool:
    if not is_object(item) or isinstance(item, _CLOSED):
        return False
    return isinstance(item, (dict, list, tuple)) or hasattr(item, "__dict__") or bool(_slots(item))


def _children(container: object) -> dict[Hashable, object]:
    """The parts of a container that torch's pytree knows, by their keys."""
    node = pytree.SUPPORTED_NODES[pytree._get_node_type(container)]
    with_keys = getattr(node, "flatten_with_keys_fn", None)
    if with_keys:
        entries, _ = with_keys(container)
        return {_plain_key(entry, place): child for place, (entry, child) in enumerate(entries)}
    children, _ = node.flatten_fn(container)
    keys: Collection[Any]
    if isinstance(container, dict):
        keys = container
    else:
        keys = getattr(container, "_fields", ())
    if len(keys) == len(children):
        return dict(zip(keys, children))
    return dict(enumerate(children))


def _plain_key(entry: object, place: int) -> Hashable:
    return getattr(entry, "key", getattr(entry, "name", place))


def _container_like(container: object, children: list[object]) -> object:
    node = pytree.SUPPORTED_NODES[pytree._get_node_type(container)]
    _, context = node.flatten_fn(container)
    return node.unflatten_fn(children, context)


def _entries(item: object) -> dict[Hashable, object]:
    """Of an object whose class derives from dict, list or tuple."""
    if isinstance(item, dict):
        return dict(item.items())
    if isinstance(item, (list, tuple)):
        return dict(enumerate(item))
    return {}


def _slots(item: object) -> dict[str, types.MemberDescriptorType]:
    owners = [vars(owner) for owner in reversed(type(item).__mro__) if "__slots__" in vars(owner)]
    return {name: each for owner in owners for name, each in owner.items() if type(each) is types.MemberDescriptorType}


def _attributes(item: object) -> dict[Hashable, object]:
    in_slots = {name: getattr(item, name) for name in _slots(item) if hasattr(item, name)}
    return {**in_slots, **getattr(item, "__dict__", {})}


def _refill(item: object, entries: Mapping[Hashable, object], attributes: Mapping[Hashable, object]) -> None:
    """Past the class's own `__setattr__`, which a frozen dataclass has."""
    slots = _slots(item)
    for name, slot in slots.items():
        if name in attributes:
            slot.__set__(item, attributes[name])
        elif hasattr(item, name):
            slot.__delete__(item)
    if hasattr(item, "__dict__"):
        _refill_dict(vars(item), {name: each for name, each in attributes.items() if name not in slots})
    if isinstance(item, dict):
        _refill_dict(item, entries)
    elif isinstance(item, list):
        item[:] = entries.values()


def _refill_dict(target: dict, entries: Mapping[Hashable, object]) -> None:
    for key in [key for key in target if key not in entries]:
        del target[key]
    for key, value in entries.items():
        if key not in target or target[key] is not value:
            target[key] = value
