"""A dynamic size as the key of a cache or a table, which torch refuses to hash."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import torch

from ..._core.locations import calling_frame, is_the_users
from ..._core.questions import HASH_OF_ANY_SIZE, KeyForm, Run
from ..loops.roller import ExportedRoller


class Watched(Protocol):
    loops: ExportedRoller

    @property
    def is_watching(self) -> bool: ...

    def ask(self, truth: torch.SymBool) -> bool: ...


class SizeKeys:
    """Of one capture."""

    def __init__(self, watched: Watched, run: Run) -> None:
        self._watched = watched
        self._run = run
        # A size keeps its first hash, though an answer may rewrite its expression, and torch.export copies its dict.
        self._by_id: dict[int, tuple[torch.SymInt, int]] = {}

    def hash_of(self, original: Callable[[torch.SymInt], int], size: torch.SymInt) -> int:
        """torch's error stands, unless we know what the lookup can find."""
        if not self._is_for_the_model():
            return self._by_id[id(size)][1] if id(size) in self._by_id else original(size)
        key = self._run.look_up(lambda each: self._watched.ask(size == each), KeyForm.SYMBOL)
        if key is not None:
            self._by_id.setdefault(id(size), (size, hash(key)))
            return hash(key)
        if self._run.has_looked_up_blindly():
            return original(size)
        _, own = self._by_id.setdefault(id(size), (size, HASH_OF_ANY_SIZE))
        return own

    def _is_for_the_model(self) -> bool:
        if not self._watched.is_watching or self._watched.loops.is_in_a_body:  # whose tensors no cache may keep
            return False
        code = calling_frame().f_code
        # einops counts on torch's TypeError to go around its cache.
        return is_the_users(code.co_filename) and "TypeError" not in code.co_names
