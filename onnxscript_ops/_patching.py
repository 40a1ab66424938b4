"""The one undo stack behind every hook."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ._export import ExportWarning


class Patches:
    def __init__(self) -> None:
        self._undo = contextlib.ExitStack()
        self._active = True

    def on_undo(self, callback: Callable[[], Any]) -> None:
        self._undo.callback(callback)

    def undo(self) -> None:
        self._active = False
        self._undo.close()

    @contextlib.contextmanager
    def optional(self, covers: str) -> Iterator[None]:
        """Turn a hook that this torch lacks into a warning."""
        try:
            yield
        except (ImportError, AttributeError) as error:
            message = f"symbolics cannot hook into torch {torch.__version__} ({error}). Not covered: {covers}."
            warnings.warn(message, ExportWarning, stacklevel=1)

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """Route calls of `owner.name` through `wrapper`, which gets the original first."""
        original, inherited = getattr(owner, name), name not in vars(owner)

        @functools.wraps(original)
        def patched(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs) if self._active else original(*args, **kwargs)

        def restore() -> None:
            # If someone has wrapped ours since, theirs stays, and ours only passes calls on.
            if getattr(owner, name) is not patched:
                return
            if inherited:
                delattr(owner, name)
            else:
                setattr(owner, name, original)

        setattr(owner, name, patched)
        self.on_undo(restore)

    def after_import(self, name: str, callback: Callable[[], None]) -> None:
        """Call back once module `name` is imported, without importing it."""
        if name in sys.modules or importlib.util.find_spec(name) is None:
            callback()
            return
        watcher = _ImportWatcher(name, callback)
        sys.meta_path.insert(0, watcher)
        self.on_undo(watcher.remove)


class _ImportWatcher:
    def __init__(self, name: str, callback: Callable[[], None]) -> None:
        self._name, self._callback = name, callback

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
        self._loader, self._notify = loader, notify

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._notify()
