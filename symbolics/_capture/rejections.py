"""Telling at which sizes the model itself fails, by calling it eagerly. That is far quicker than a capture."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Hashable

from onnxscript_ops._interface import Sizes

from .memory import MemoryLimit, TooLarge
from .plans import Question
from .repeats import Repeats
from .sizes import Axes


class Rejections:
    """A failure counts only if the example runs."""

    def __init__(self, repeats: Repeats, axes: Axes) -> None:
        self._repeats = repeats
        self._axes = axes
        self._memory_limit = MemoryLimit()
        self._failures: dict[Hashable, bool | None] = {}  # by the sizes

    def rejects(self, sizes: Sizes) -> bool:
        return self._example_runs and bool(self._fails(sizes))

    def rejects_other_side(self, question: Question) -> bool:
        """Whether it fails at some sizes that lead there, and runs at none."""
        if not question.other_sizes or not self._example_runs:
            return False
        runs_at_some = any(self._fails(sizes) is False for sizes in question.other_sizes)
        return not runs_at_some and any(map(self._fails, question.other_sizes))

    def mostly_rejects_other_side(self, question: Question) -> bool:
        """Sizes that do not belong together may still run where one happens to be 1, which broadcasts."""
        if not self._example_runs:
            return False
        verdicts = list(map(self._fails, question.other_sizes))
        return verdicts.count(True) > verdicts.count(False)

    @functools.cached_property
    def _example_runs(self) -> bool:
        fails = self._fails(self._axes.example)
        self._memory_limit.tighten()
        return not fails

    def _fails(self, sizes: Sizes) -> bool | None:
        """None if the call was stopped for its memory."""
        key = tuple(sizes.items())
        if key not in self._failures:
            self._failures[key] = None
            with contextlib.suppress(TooLarge), self._memory_limit:
                self._failures[key] = self._repeats.fails(functools.partial(self._axes.resized, sizes=sizes))
        return self._failures[key]
