"""The one undo stack behind every hook."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import inspect
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from .errors import ExportWarning


@dataclass(frozen=True)
class Hook:
    """One function of torch or onnxscript that is wrapped.

    `parameters` names those of its parameters that have no default, and ends in "..." if more may follow.
    """

    owner: Callable[[], Any]  # finds the module or class, which is not imported before that
    name: str
    parameters: str
    failure: str  # what goes wrong upstream, and is not covered without this hook


class Patches:
    def __init__(self) -> None:
        self._undo = contextlib.ExitStack()
        self.is_active = True

    def on_undo(self, callback: Callable[[], Any]) -> None:
        self._undo.callback(callback)

    def undo(self) -> None:
        self.is_active = False
        self._undo.close()

    @contextlib.contextmanager
    def optional(self, failure: str) -> Iterator[None]:
        """Turn something that this torch lacks into a warning."""
        try:
            yield
        except (ImportError, AttributeError) as error:
            message = f"symbolics cannot hook into torch {torch.__version__} ({error}). Not covered: {failure}."
            warnings.warn(message, ExportWarning, stacklevel=1)

    def hook(self, hook: Hook, wrapper: Callable[..., Any]) -> bool:
        """Route the calls through `wrapper`, which gets the original first. Returns whether that was possible."""
        with self.optional(hook.failure):
            owner = hook.owner()
            if not _takes(getattr(owner, hook.name), hook.parameters.split()):
                raise AttributeError(f"{hook.name} has other parameters than expected")
            self.wrap(owner, hook.name, wrapper)
            return True
        return False

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """Send calls of a function or a property through `wrapper`, which gets the original first."""
        original = getattr(owner, name)
        function: Any = original.fget if isinstance(original, property) else original

        @functools.wraps(function)
        def patched(*args: Any, **kwargs: Any) -> Any:
            if self.is_active:
                return wrapper(function, *args, **kwargs)
            return function(*args, **kwargs)

        replacement: object = patched
        if isinstance(original, property):
            replacement = original.getter(patched)
        self.put(owner, name, replacement)

    def add(self, owner: type, name: str, attribute: object) -> None:
        """Give a class an attribute, unless it has one of that name."""
        if not hasattr(owner, name):
            self.put(owner, name, attribute)

    def put(self, owner: object, name: str, attribute: object) -> None:
        """Set an attribute of a class or a module."""
        was_its_own = name in vars(owner)
        original = vars(owner).get(name)

        def restore() -> None:
            # If someone has wrapped ours since, theirs stays, and ours only passes calls on.
            if vars(owner).get(name) is not attribute:
                return
            if was_its_own:
                setattr(owner, name, original)
            else:
                delattr(owner, name)

        setattr(owner, name, attribute)
        self.on_undo(restore)

    def after_import(self, name: str, callback: Callable[[], None]) -> None:
        """Call back once module `name` is imported, without importing it."""
        if name in sys.modules or importlib.util.find_spec(name) is None:
            callback()
            return
        watcher = _ImportWatcher(name, callback)
        sys.meta_path.insert(0, watcher)
        self.on_undo(watcher.remove)


def _takes(function: Any, expected: list[str]) -> bool:
    """Whether its required parameters are those that a hook expects."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # written in C++, or a property
        return True
    required = [each for each in parameters if each.default is each.empty]
    names = [each.name for each in required if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    if any(each.kind == each.VAR_POSITIONAL for each in required) and names == expected[: len(names)]:
        return True
    if expected[-1:] == ["..."]:
        return names[: len(expected) - 1] == expected[:-1]
    return names == expected


class SharedPatches:
    """Patches that stay in place until every holder has let go."""

    def __init__(self, apply: Callable[[Patches], None]) -> None:
        self._apply = apply
        self._patches = Patches()
        self._holders = 0
        self._lock = threading.RLock()

    def hold(self) -> Callable[[], None]:
        """Returns the function that lets go."""
        with self._lock:
            if self._holders == 0:
                self._patches = Patches()
                try:
                    self._apply(self._patches)
                except BaseException:
                    self._patches.undo()
                    raise
            self._holders += 1
        return self._release

    def _release(self) -> None:
        with self._lock:
            self._holders -= 1
            if self._holders == 0:
                self._patches.undo()


class _ImportWatcher:
    def __init__(self, name: str, callback: Callable[[], None]) -> None:
        self._name = name
        self._callback = callback

    def remove(self) -> None:
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._name:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None:
            spec.loader = _NotifyingLoader(spec.loader, self._loaded)
        return spec

    def _loaded(self) -> None:
        if self in sys.meta_path:
            self.remove()
            self._callback()


class _NotifyingLoader:
    def __init__(self, loader: Any, notify: Callable[[], None]) -> None:
        self._loader = loader
        self._notify = notify

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._notify()
