"""Naming a place in the user's model."""

from __future__ import annotations

import os
from collections.abc import Iterable

import torch

_NOT_THE_USERS = tuple(os.path.dirname(file) + os.sep for file in (torch.__file__, __file__))


def describe(module: str, frames: Iterable[tuple[str, str]]) -> str:
    """The module's name and the innermost of `frames` (file, line) that is the user's.

    `frames` runs from the inside out, and stops counting at the call to the exporter.
    """
    line = ""
    for file, number in frames:
        if file.startswith(os.path.join(_NOT_THE_USERS[0], "jit", "_trace")):
            break
        if not file.startswith(_NOT_THE_USERS):
            line = f"{file}:{number}"
            break
    return f"{module} ({line})" if module and line else module or line
