"""The model's frames, as seen from inside a mode."""

from __future__ import annotations

import functools
import os
import sys
import traceback
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType
from typing import Any

import torch

from onnxscript_ops._interface import is_ours, is_the_models

from .. import private_torch
from .losses import Place

_TORCH = os.path.dirname(torch.__file__)
_CONTAINERS = os.path.join("nn", "modules", "container.py")  # which take a tensor for an index
_PLUMBING = tuple(os.path.join(_TORCH, each) for each in ("overrides.py", "_tensor.py", "utils", _CONTAINERS))
_AUTOGRAD_FUNCTIONS = os.path.join(_TORCH, "autograd", "function.py")
_CALL = (lambda watched_function, args, kwargs: watched_function(*args, **kwargs)).__code__


def caller() -> FrameType:
    """The innermost frame that is neither ours nor torch's dispatching."""
    frame: Any = sys._getframe(1)
    while frame.f_code.co_filename.startswith(_PLUMBING) or is_ours(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def place() -> Place:
    frame = caller()
    return Place(frame.f_code, frame.f_lineno, frame.f_lasti)


def place_in_the_model() -> Place:
    frame = caller()
    while frame.f_back and not is_the_models(frame.f_code.co_filename):
        frame = frame.f_back
    return Place(frame.f_code, frame.f_lineno, frame.f_lasti)


def place_in_a_forward() -> Place:
    """Of a module or a Function, and so outside a library that launches kernels."""
    for frame, _ in traceback.walk_stack(caller()):
        if frame.f_code.co_name == "forward" and is_the_models(frame.f_code.co_filename):
            return Place(frame.f_code, frame.f_lineno, frame.f_lasti)
    return place_in_the_model()


def may_be_in(*builtins: str) -> bool:
    """Those have no frame. This only spares needless runs, and decides nothing about the file."""
    return not set(builtins).isdisjoint(caller().f_code.co_names)


def is_inside_a_function_with_a_symbolic() -> bool:
    """The `forward` of such an autograd.Function is traced, and then thrown away."""
    return any(hasattr(each, "symbolic") for each in functions_at_work())


def functions_at_work() -> list[object]:
    """The autograd.Functions that the call being watched is inside."""
    frames = (frame for frame, _ in traceback.walk_stack(caller()))
    return [each for each in map(_function_at_work, frames) if each is not None]


def _function_at_work(frame: FrameType) -> object:
    """Newer versions have no frame for `apply`, and then the `ctx` of `forward` tells."""
    code = frame.f_code
    if code.co_filename == _AUTOGRAD_FUNCTIONS:
        return frame.f_locals.get("cls")
    if code.co_name == "forward" and code.co_argcount:
        return private_torch.function_of_a_context(frame.f_locals.get(code.co_varnames[0]))
    return None


def variable_name(tensor: torch.Tensor) -> str:
    """The tracer names inputs after the variables of the second frame from the inside. Ours must not count."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)) if not _is_in_between(frame.f_code))
    innermost = next(frames)
    second = next(frames)
    if second.f_code is innermost.f_code:  # a function of torch.nn.functional, which the mode has called once more
        second = next(frames)
    name = next((name for name, value in second.f_locals.items() if value is tensor), "")
    if name == "self":
        return ""
    return name


@functools.lru_cache(maxsize=4096)
def _is_in_between(code: CodeType) -> bool:
    is_dispatching = code.co_filename == torch.overrides.__file__
    return is_dispatching or is_ours(code.co_filename) or code.co_varnames == _CALL.co_varnames


@functools.lru_cache(maxsize=4096)
def _call_at(file: str, line: int, name: str) -> CodeType:
    return _CALL.replace(co_filename=file, co_firstlineno=line, co_name=name)


def as_the_caller(function: Callable[..., Any]) -> Callable[..., Any]:
    """The tracer's warnings and source lines name the innermost frame, which must stay the model's."""
    frame = caller()
    call = FunctionType(_call_at(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name), frame.f_globals)
    return lambda *args, **kwargs: call(function, args, kwargs)
