"""Stand-ins for `int`, `float` and `list`, with which `int(n / 2)` and `list(range(n))` stay linked to the graph.

Python's own can only give plain numbers. These take their place in one module, and pass for them in every other use.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch

from onnxscript_ops._interface import Patches, StandIn, type_tests

_SYMBOLIC: dict[str, type] = {"SymInt": int, "SymFloat": float}  # by name, since torch 1.13 lacks them


class _PassesForItsBase(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.__mro__[1]) or type_in_eager_mode(instance) is cls.__mro__[1]

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(subclass, cls.__mro__[1])

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.__mro__[1]

    def __hash__(cls) -> int:
        return hash(cls.__mro__[1])


def _linked_number(args: tuple[Any, ...]) -> Any:
    """The argument of a conversion as a number that the exporter follows, or None."""
    if len(args) != 1:
        return None
    (given,) = args
    if isinstance(given, torch.Tensor) and given.dtype != torch.bool:
        given = given.item()
    if stands_for_a_number(given) or is_symbolic(given):
        return given
    return None


def stands_for_a_number(given: object) -> bool:
    return issubclass(type(given), StandIn) and isinstance(given, (int, float))


def is_symbolic(number: object) -> bool:
    return type(number).__name__ in _SYMBOLIC


def type_in_eager_mode(given: object) -> type:
    if issubclass(type(given), StandIn):
        return given.__class__
    return _SYMBOLIC.get(type(given).__name__, type(given))


def pass_for_plain_numbers(patches: Patches) -> None:
    """In the model's own `isinstance`, whichever module and class that has."""
    for name in _SYMBOLIC:
        if hasattr(torch, name):
            type_tests.overhear(getattr(torch, name), type_in_eager_mode, patches)


class _Int(int, metaclass=_PassesForItsBase):
    dtype = np.dtype(int)  # for `dtype=int`

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        number = _linked_number(args)
        if number is None:
            return int(*args, **kwargs)
        if is_symbolic(number):
            return torch.sym_int(number)
        return math.trunc(number)


class _Float(float, metaclass=_PassesForItsBase):
    dtype = np.dtype(float)

    def __new__(cls, *args: Any) -> Any:
        number = _linked_number(args)
        if number is None:
            return float(*args)
        if is_symbolic(number):
            return torch.sym_float(number)
        return number * 1.0


def list_of(*args: Any) -> object:
    """`arrays.hooks` wraps this, while lists are linked."""
    return list(*args)


class _List(list, metaclass=_PassesForItsBase):
    def __new__(cls, *args: Any) -> Any:
        if cls is not _List:  # a class that the model derives meanwhile
            return super().__new__(cls)
        return list_of(*args)


class _Type(type, metaclass=_PassesForItsBase):
    """So that `type(n) is int` still holds."""

    def __new__(cls, *args: Any) -> Any:
        found = type_in_eager_mode(args[0]) if len(args) == 1 else type(*args)
        return {int: _Int, float: _Float, list: _List}.get(found, found)


STAND_INS: dict[str, object] = {"int": _Int, "float": _Float, "list": _List, "type": _Type}
