"""The version of the installed ONNX Runtime, found without the time that its import takes.

Python 3.9 has no release after 1.19, and a file that is made there must run there.
"""

from __future__ import annotations

import functools
import importlib.metadata


@functools.cache
def is_older_than(version: tuple[int, int]) -> bool:
    """False if none is installed."""
    names = ("onnxruntime", "onnxruntime-gpu")
    installed = (each for name in names for each in importlib.metadata.distributions(name=name))
    return any(_major_and_minor(each.version) < version for each in installed)


def _major_and_minor(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".")[:2])
