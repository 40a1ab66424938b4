"""Noticing that the model may test the type of a size, which during an export is no `int`.

`2 if isinstance(n, int) else 3` then takes the other side without a word. A cue from here decides nothing about the
file. It only leads to one more run, which does.
"""

from __future__ import annotations

import dis
import functools
import sys
from collections.abc import Callable
from types import CodeType, FrameType

from .locations import is_ours, is_the_users
from .patching import Patches

_TESTS = ("isinstance", "type")
_KINDS_OF_NUMBERS = ("int", "float", "Integral", "Real", "Number")


def overhear(owner: type, class_for: Callable[[object], type | None], patches: Patches) -> None:
    """Where the real type does not match, `isinstance` asks an object for its `__class__`, in whichever function.

    `class_for` gets each instance of `owner` that the model tests so, and may give a class that it is to pass for.
    """
    original: Callable[[object, str], object] = owner.__getattribute__  # type: ignore[assignment]

    def attribute(item: object, name: str) -> object:
        if name == "__class__" and patches.is_active and _goes_by_type(_tester(sys._getframe(1))):
            return class_for(item) or original(item, name)
        return original(item, name)

    patches.put(owner, "__getattribute__", attribute)  # torch reads too many attributes to go through `wrap`


def _goes_by_type(code: CodeType) -> bool:
    if not is_the_users(code.co_filename):
        return False
    is_singledispatch = code.co_filename == functools.__file__
    return is_singledispatch or tests_for_numbers(code)


def _tester(frame: FrameType) -> CodeType:
    """An abstract class, such as `numbers.Integral`, has a frame of its own."""
    while frame.f_back and (is_ours(frame.f_code.co_filename) or frame.f_code.co_name == "__instancecheck__"):
        frame = frame.f_back
    return frame.f_code


@functools.lru_cache(maxsize=4096)
def tests_for_numbers(code: CodeType) -> bool:
    """torch tests the type of every argument, and has no frame when it does. This spares a run for each of those."""
    if not is_the_users(code.co_filename):
        return False
    tests = (each.argval in _TESTS for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    return not set(code.co_names).isdisjoint(_KINDS_OF_NUMBERS) and any(tests)
