"""Naming the arguments of a torch function, however the model has spelled the call."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from . import aten

Arguments = dict[str, Any]  # those that were given. The tensor that is worked on is `input`.

_SPELLINGS = {
    **dict.fromkeys(("self", "tensor", "x", "a"), "input"),
    "axis": "dim",
    "keepdims": "keepdim",
    "split_size_or_sections": "split_size",
}
_PYTHON_ONLY = {"return_indices", "requires_grad"}  # keywords that no schema has
# These are written for Python alone, and have no signature that can be read.
_WITHOUT_A_SCHEMA: dict[object, Callable[..., None]] = {
    torch.tensor: lambda data, *, dtype=None, device=None, requires_grad=False, pin_memory=False: None,
    torch.as_tensor: lambda data, dtype=None, device=None: None,
    torch.Tensor.new_tensor: lambda input, data, dtype=None, device=None, requires_grad=False: None,
    torch.Tensor.where: lambda input, condition, other: None,  # whose schema has the condition first
    torch.Tensor.new: lambda input, *contents, size=None, device=None: None,
}
# What a rule of ours raises for a call that it cannot make. The last two are for a form that it does not take.
NO_RULE = NotImplementedError, TypeError, AttributeError


def name_of(function: Any) -> str:
    """Of a torch function, or of the property that it reads."""
    if function.__name__ == "__get__":
        return function.__self__.__name__
    return function.__name__


def bind(function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]) -> Arguments | None:
    """None if the call fits no overload. Such a call is left to torch."""
    signature = _signature(function)
    if signature is not None:
        try:
            return _respelled(signature.bind(*args, **kwargs).arguments)
        except TypeError:
            return None
    fitting = (_bind_schema(schema, args, _respelled(kwargs)) for schema in _schemas(function.__name__))
    return next((each for each in fitting if each is not None), None)


def takes(function: Callable[..., object], arguments: Arguments) -> bool:
    """Whether a function of ours can stand in for a call with these arguments."""
    try:
        inspect.signature(function).bind(**arguments)
    except TypeError:
        return False
    return True


def _respelled(named: Mapping[str, object]) -> Arguments:
    return {_SPELLINGS.get(name, name): each for name, each in named.items()}


@functools.cache
def _signature(function: Callable[..., object]) -> inspect.Signature | None:
    if function in _WITHOUT_A_SCHEMA:
        return inspect.signature(_WITHOUT_A_SCHEMA[function])
    if not inspect.isfunction(function):
        return None
    signature = inspect.signature(function)
    only_passes_on = any(each.kind is each.VAR_POSITIONAL for each in signature.parameters.values())
    return None if only_passes_on else signature


@functools.cache
def _schemas(name: str) -> list[torch.FunctionSchema]:
    """Less those for `out=`, and TorchScript's own for strings."""
    return [
        schema
        for schema in aten.schemas(name)
        if not any(each.name == "out" or (each.name, str(each.type)) == ("self", "str") for each in schema.arguments)
    ]


def _bind_schema(schema: torch.FunctionSchema, args: Sequence[object], kwargs: Arguments) -> Arguments | None:
    """The arguments by name, or None if they do not fit this overload."""
    parameters = {_SPELLINGS.get(each.name, each.name): each for each in schema.arguments}
    positional = [name for name, each in parameters.items() if not each.kwarg_only]
    if len(args) > len(positional) == 2 and str(parameters[positional[1]].type) == "List[int]":
        args = [args[0], list(args[1:])]  # as in `x.squeeze(1, 2)`
    named = dict(zip(positional, args))
    if len(args) > len(positional) or named.keys() & kwargs.keys() or kwargs.keys() - parameters.keys() - _PYTHON_ONLY:
        return None
    named.update(kwargs)
    is_complete = all(name in named or each.has_default_value() for name, each in parameters.items())
    return named if is_complete else None
