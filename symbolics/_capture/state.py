"""Putting a model back as it was, so that a run on another path leaves no trace."""

from __future__ import annotations

import random
from collections import OrderedDict, deque
from collections.abc import Iterable
from typing import Any, Union

import numpy as np
import torch

from onnxscript_ops._interface import CONTAINERS, StandIn, default_generators, held

from .changes import is_plain

_Container = Union[dict, list, set, deque]
_SMALL = 2**16  # elements. Running statistics are small, and are written to by calls that do not look like writes.


class State:
    """A snapshot of all that `roots` hold, and of the random generators. Weights are copied only before a write."""

    def __init__(self, roots: object) -> None:
        self.roots = roots
        self._contents: list[tuple[_Container, _Container]] = []
        self._tensors: list[tuple[torch.Tensor, torch.Tensor]] = []  # each with the memory that it shows
        self._unsaved: dict[int, list[torch.Tensor]] = {}  # by the address of their storage
        self._saved: list[tuple[torch.Tensor, torch.Tensor]] = []  # memory, and a copy of it
        self._generators = [(each, each.get_state()) for each in default_generators()]
        self._python_random = random.getstate()
        self._numpy_random = np.random.get_state()
        # A trace that fails leaves these switched.
        self._has_grad = torch.is_grad_enabled()
        self._caches_casts = torch.is_autocast_cache_enabled()
        self._collect(roots)
        self._addresses = {_address(memory) for _, memory in self._tensors}

    def later(self, roots: object) -> State:
        """A snapshot of now, which can be returned to after this one has been restored."""
        state = State(roots)
        for memory, _ in self._saved:
            state.before_write(memory)
        return state

    def before_write(self, tensor: torch.Tensor) -> None:
        if is_plain(tensor):
            for memory in self._unsaved.pop(_address(tensor), ()):
                self._saved.append((memory, memory.clone()))

    def holds(self, tensor: torch.Tensor) -> bool:
        return is_plain(tensor) and _address(tensor) in self._addresses

    def restore(self) -> None:
        self.restore_objects()
        for generator, state in self._generators:
            generator.set_state(state)
        random.setstate(self._python_random)
        np.random.set_state(self._numpy_random)
        torch.set_grad_enabled(self._has_grad)
        torch.set_autocast_cache_enabled(self._caches_casts)

    def restore_objects(self) -> None:
        """Put back the contents of the model's containers and tensors, but not the random generators."""
        for container, contents in self._contents:
            if not _holds_the_same(container, contents):
                _refill(container, contents)
        for tensor, memory in self._tensors:
            if not _shows(tensor, memory):
                tensor.data = memory
        for memory, saved in self._saved:
            if not torch.equal(memory, saved):  # a needless write would spoil a pending backward pass
                memory.copy_(saved)

    def replace_stand_ins(self) -> None:
        """Where the model has stored one of our linked numbers, leave the plain number."""
        containers: list[Any] = [each for each in held(self.roots) if issubclass(type(each), (dict, list, deque))]
        for container in containers:
            entries: Iterable[tuple[Any, Any]]
            if isinstance(container, dict):
                entries = container.items()
            else:
                entries = enumerate(container)
            for key, item in list(entries):
                if issubclass(type(item), StandIn):
                    container[key] = item.plain

    def _collect(self, roots: object) -> None:
        for item in held(roots):
            if isinstance(item, torch.Tensor):
                self._add_tensor(item)
            elif isinstance(item, torch.Generator):
                self._generators.append((item, item.get_state()))
            elif isinstance(item, CONTAINERS):
                self._contents.append((item, _shallow_copy(item)))

    def _add_tensor(self, tensor: torch.Tensor) -> None:
        """A small tensor is copied at once. A weight or a large one is copied only before it is written to."""
        if not is_plain(tensor):
            return
        memory = tensor.detach()
        self._tensors.append((tensor, memory))
        if tensor.numel() <= _SMALL and not isinstance(tensor, torch.nn.Parameter):
            self._saved.append((memory, memory.clone()))
        else:
            self._unsaved.setdefault(_address(memory), []).append(memory)


def has_the_memory_of(tensor: torch.Tensor, others: Iterable[torch.Tensor]) -> bool:
    """Also in a storage of its own, as after DLPack."""
    return _address(tensor) in {_address(each) for each in others if is_plain(each)}


def _address(tensor: torch.Tensor) -> int:
    """That of its storage, which its views share."""
    return tensor.data_ptr() - int(tensor.storage_offset()) * tensor.element_size()


def _shows(tensor: torch.Tensor, memory: torch.Tensor) -> bool:
    return (tensor.data_ptr(), tensor.shape, tensor.stride()) == (memory.data_ptr(), memory.shape, memory.stride())


def _shallow_copy(container: _Container) -> _Container:
    if isinstance(container, dict):
        return dict(container.items())
    return list(container)


def _holds_the_same(container: _Container, contents: _Container) -> bool:
    # An OrderedDict hashes its keys to go over them, and a size that a run has put there may have another hash by now.
    if isinstance(container, OrderedDict) and set(map(id, dict.keys(container))) != set(map(id, contents)):
        return False
    now = _shallow_copy(container)
    if isinstance(now, dict) and isinstance(contents, dict):
        now = [*now, *now.values()]
        contents = [*contents, *contents.values()]
    return len(now) == len(contents) and all(item is old for item, old in zip(now, contents))


def _refill(container: _Container, contents: _Container) -> None:
    container.clear()
    if isinstance(container, (list, deque)):
        container.extend(contents)
    elif isinstance(container, set):
        container.update(contents)
    else:
        for key, item in dict(contents).items():  # a Counter's `update` would add
            container[key] = item
