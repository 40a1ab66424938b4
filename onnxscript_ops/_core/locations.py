"""Naming a place in the user's model."""

from __future__ import annotations

import functools
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import CodeType, FrameType, FunctionType

import torch

_TORCH = os.path.dirname(torch.__file__) + os.sep
_LAYERS = os.path.join(_TORCH, "nn", "modules", "")
_SITE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_OURS = tuple(os.path.join(_SITE, package, "") for package in ("onnxscript_ops", "symbolics"))
_PYTHONS = sysconfig.get_paths()["stdlib"]
_LIBRARIES = re.compile(r"-packages[/\\](numpy|sympy|onnxscript|onnx_ir|onnx)[/\\]")
_DISPATCHERS = ("__torch_function__", "handle_torch_function", "split")  # the last is written in Python
_TRACEBACK_LINE = re.compile(r'File "(.+?)", line (\d+)')


def is_ours(file: str) -> bool:
    return file.startswith(_OURS)


@functools.cache
def our_files() -> frozenset[str]:
    return frozenset(str(file) for folder in _OURS for file in Path(folder).rglob("*.py"))


def is_the_users(file: str) -> bool:
    return not file.startswith(_TORCH) and not is_ours(file)


def takes_numbers_for_the_user(code: CodeType) -> bool:
    """Their own code does, and the constructor of a layer that they make, as `nn.Upsample` calls `float`."""
    makes_a_layer = code.co_name in ("__init__", "<genexpr>") and code.co_filename.startswith(_LAYERS)
    return makes_a_layer or is_the_users(code.co_filename)


def is_the_users_function(function: object) -> bool:
    """Also behind a decorator of torch's."""
    if type(function) is not FunctionType:
        return False
    return is_the_users(function.__code__.co_filename) or is_the_users_function(vars(function).get("__wrapped__"))


def is_the_models(file: str) -> bool:
    """Whether a message may name it. Python's and NumPy's own code works for the user, but is not theirs to change."""
    is_pythons = file.startswith((_PYTHONS, "<frozen ")) and "-packages" not in file
    return is_the_users(file) and not is_pythons and not _LIBRARIES.search(file)


def calling_frame() -> FrameType:
    """The innermost that is not ours, and does not merely hand a torch function to a mode."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return next(frame for frame in frames if not _passes_on_a_call(frame.f_code))


def _passes_on_a_call(code: CodeType) -> bool:
    return is_ours(code.co_filename) or (code.co_name in _DISPATCHERS and code.co_filename.startswith(_TORCH))


def users_line() -> str:
    """The innermost that is running now."""
    frames = traceback.walk_stack(sys._getframe(1))
    return describe("", ((frame.f_code.co_filename, str(line)) for frame, line in frames))


def frames_in(printed: str) -> list[tuple[str, str]]:
    """The file and line of each frame in a printed traceback, from the inside out."""
    return _TRACEBACK_LINE.findall(printed)[::-1]


def describe(module: str, frames: Iterable[tuple[str, str]]) -> str:
    """The module's name and the innermost of `frames` (file, line) that is the user's.

    `frames` runs from the inside out, and stops counting at the call to the exporter.
    """
    line = ""
    for file, number in frames:
        if file.startswith(os.path.join(_TORCH, "jit", "_trace")):
            break
        if is_the_models(file):
            line = f"{file}:{number}"
            break
    if module and line:
        return f"{module} ({line})"
    return module or line
