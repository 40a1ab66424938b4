"""Where a size, which in a trace is a tensor, has to behave as the int that it is in eager mode."""

from __future__ import annotations

import opcode
import operator
from collections.abc import Callable
from types import FrameType
from typing import cast

import torch

from onnxscript_ops._interface import LinkedShape, is_the_users, type_tests

from . import callers
from .numbers import Number

_BY_ASSIGNMENT: dict[str, Callable[[object, object], object]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "truediv": operator.truediv,
    "floordiv": operator.floordiv,
    "floor_divide": operator.floordiv,
    "mod": operator.mod,
    "remainder": operator.mod,
    "pow": operator.pow,
}


def assigned_arithmetic(name: str) -> Callable[[object, object], object] | None:
    """For the call that `n //= 2` makes, the same without the write, which would reach other names of that size."""
    if name.startswith("__i"):
        return _BY_ASSIGNMENT.get(name.strip("_")[1:])
    if name.endswith("_") and name[:-1] in _BY_ASSIGNMENT and _is_in_an_assignment():
        return _BY_ASSIGNMENT[name[:-1]]
    return None


def _is_in_an_assignment() -> bool:
    """`n += 1` and `n.add_(1)` reach the watcher as the same call."""
    instruction = _instruction_of(callers.caller())
    return instruction == "BINARY_OP" or instruction.startswith("INPLACE_")


def reads_sizes(function: object) -> bool:
    """Whether the model's own code is asking for a tensor's sizes."""
    is_the_shape = getattr(function, "__self__", None) is torch.Tensor.shape
    if not is_the_shape and function not in (torch.Tensor.size, torch.Tensor.numel):
        return False
    return is_the_users(callers.caller().f_code.co_filename)


def may_test_a_type() -> bool:
    """`type(n)` cannot be overheard, so a function that reads a size is suspected."""
    return callers.may_be_in("type") and type_tests.tests_for_numbers(callers.caller().f_code)


def as_numbers(sizes: torch.Tensor | torch.Size) -> object:
    """Plain where they are static, and otherwise linked. The watcher must be on."""
    if isinstance(sizes, torch.Tensor):
        return sizes.item()
    numbers = [cast(torch.Tensor, each).item() for each in sizes]
    if any(type(each) is Number for each in numbers):
        return LinkedShape(numbers)
    return torch.Size(map(int, numbers))


def is_in_a_lookup() -> bool:
    """By the model's own `in` or `[]`. The cache of a library would give it plain numbers, and another graph."""
    frame = callers.caller()
    return is_the_users(frame.f_code.co_filename) and _instruction_of(frame) in (
        "CONTAINS_OP",
        "BINARY_SUBSCR",
        "BINARY_OP",
    )


def _instruction_of(frame: FrameType) -> str:
    return opcode.opname[frame.f_code.co_code[frame.f_lasti]]
