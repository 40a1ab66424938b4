"""The user's settings, and what one export has to remember from node to node."""

from __future__ import annotations

import hashlib
import operator
import re
import warnings
from collections.abc import Hashable
from dataclasses import dataclass, field

TARGETS = ("portable", "cpu")


class ExportWarning(UserWarning):
    """The export goes on, but the file may not do what the model does."""


class UnsupportedError(RuntimeError):
    """An operator cannot be exported right with the arguments it was given."""


@dataclass(frozen=True)
class Settings:
    seed: int | None = None
    target: str = "portable"

    def __post_init__(self) -> None:
        if self.target not in TARGETS:
            raise ValueError(f"unknown target {self.target!r}; the valid targets are {', '.join(map(repr, TARGETS))}")
        if self.seed is not None:
            try:
                object.__setattr__(self, "seed", operator.index(self.seed))
            except TypeError:
                raise TypeError(f"seed must be an integer or None, not {self.seed!r}") from None


@dataclass
class Export:
    settings: Settings
    _claimed: set[Hashable] = field(default_factory=set)
    _seeds_tried: int = 0

    def claim(self, key: Hashable) -> bool:
        """Return True the first time that this export sees `key`."""
        first = key not in self._claimed
        self._claimed.add(key)
        return first

    def warn_once(self, topic: str, message: str) -> None:
        if self.claim(("warning", topic)):
            warnings.warn(message, ExportWarning, stacklevel=2)

    def next_seed(self) -> int:
        """Return a new, well-mixed integer that a float32 attribute holds exactly."""
        while True:
            self._seeds_tried += 1
            digest = hashlib.sha256(f"{self.settings.seed}/{self._seeds_tried}".encode()).digest()
            seed = int.from_bytes(digest[:3], "big")
            # ONNX Runtime's generator starts near zero from a small seed.
            if seed >= 2**18 and self.claim(("seed", seed)):
                return seed


def summarize(error: BaseException) -> str:
    """Stock's complaint, without the graph dump and the boilerplate around it."""
    while error.__cause__ is not None:
        error = error.__cause__
    message = re.split(r"\n|\[Caused by|Please | '%", str(error))[0]
    message = re.sub(r"^(Unsupported: )?(ONNX export of )?(operator )?", "", message).strip(" .")
    return f"stock fails: {message[:100] or type(error).__name__}"
