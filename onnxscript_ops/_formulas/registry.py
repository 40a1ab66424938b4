"""The formulas that users have registered, and our own."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch

from .._core import aten
from .._core.calls import Arguments
from .._core.errors import UnsupportedError
from .._core.registry import DYNAMO, TORCHSCRIPT, import_modules_of
from . import private_torch
from .formula import (
    CallFormula,
    Formula,
    Target,
    UsersFormula,
    binds,
    has_a_dynamic_size,
    is_in_place,
    name_of,
    place_of,
    taken_by,
    takes_context,
)
from .private_torch import Overload

_Function = TypeVar("_Function", bound=Callable[..., Any])
_FIRST_TORCH = (2, 6)
_LIBRARY = f"{__package__}.library"
_users: dict[Target, UsersFormula] = {}
# For each exporter, by `name` for all its overloads, or by `name.overload`.
_ours: dict[str, dict[str, Formula]] = {TORCHSCRIPT: {}, DYNAMO: {}}
_for_calls: dict[object, CallFormula] = {}


def register(target: object, *, check: bool = True) -> Callable[[_Function], _Function]:
    """Export an operator as the decorated function, which is plain PyTorch and takes the operator's arguments.

    The formula serves the dynamo exporter, a trace and the translation table. It wins over the exporter's own
    translation and over ours, and replaces an earlier formula. Eager runs and training never use it.

    Args:
        target: A name such as "mylib::swish" or "aten::gelu", a `torch.ops` operator or overload, a
            `torch.library.custom_op`, or a subclass of `torch.autograd.Function`.
        check: Where the real operator can run on the example, compare the two, and raise `UnsupportedError` if they
            differ. Pass False for a deliberate approximation.
    """

    def declare(function: _Function) -> _Function:
        if not are_available():
            raise UnsupportedError(f"formulas need torch 2.6 or later, and this is {torch.__version__}")
        about = f"The formula in {place_of(function)}"
        targets = _resolve(target, about)
        fitting = [each for each in targets if _fits(function, each)]
        if not fitting:
            wanted = " or ".join(f"({parameters_as_text(each)})" for each in targets)
            raise TypeError(
                f"{about} takes {inspect.signature(function)}, but {name_of(targets[0])} is called with {wanted}."
            )
        formula = UsersFormula(function, registered_for=name_of(targets[0]), check=check)
        _users.update(dict.fromkeys(fitting, formula))
        return function

    return declare


def unregister(target: object) -> None:
    """Remove the formula for a target, given in any form that `register` takes. Does nothing if it has none."""
    if are_available():
        for each in _resolve(target, "unregister"):
            _users.pop(each, None)


def are_available() -> bool:
    return aten.torch_version() >= _FIRST_TORCH


def users_formulas() -> dict[Target, UsersFormula]:
    return _with_in_place_forms(dict(_users))


def formula(
    *overloads: str, fault: Callable[..., str | None] | None = None, only: str | None = None
) -> Callable[[_Function], _Function]:
    """Declare one of ours, for all overloads of `name` or for `name.overload`. Those that torch lacks are skipped."""

    def declare(function: _Function) -> _Function:
        exporters = (only,) if only else (TORCHSCRIPT, DYNAMO)
        for exporter in exporters:
            assert _ours[exporter].keys().isdisjoint(overloads), "the earlier formula would be lost"
            _ours[exporter].update(dict.fromkeys(overloads, Formula(function, fault)))
        return function

    return declare


def formula_for_calls(
    *functions: Callable[..., Any], is_needed: Callable[[Arguments], bool] | None = None
) -> Callable[[_Function], _Function]:
    """Declare one of ours for Python functions on dynamo. By default it runs where an argument is a dynamic size."""

    def declare(function: _Function) -> _Function:
        _for_calls.update(dict.fromkeys(functions, CallFormula(function, is_needed or _takes_a_dynamic_size)))
        return function

    return declare


def _takes_a_dynamic_size(arguments: Arguments) -> bool:
    return has_a_dynamic_size(list(arguments.values()))


def formulas_for_calls() -> Mapping[object, CallFormula]:
    import_modules_of(_LIBRARY)
    return _for_calls


def declared_formulas(exporter: str) -> Mapping[str, Formula]:
    import_modules_of(_LIBRARY)
    return _ours[exporter]


@functools.cache
def our_formulas(exporter: str) -> Mapping[Target, Formula]:
    found: dict[Target, Formula] = {}
    if not are_available():
        return found
    for name, declared in declared_formulas(exporter).items():
        full_name = name if "::" in name else f"aten::{name}"
        found.update(dict.fromkeys(_overloads_for(full_name), declared))
    return _with_in_place_forms(found)


def parameters_as_text(target: Target) -> str:
    """As they would stand in the formula's `def`."""
    if not isinstance(target, Overload):
        return ", ".join(each.name for each in _parameters_of_forward(target))
    names = [each.name for each in aten.schema_of(target).arguments]
    return ", ".join("from_" if name == "from" else name for name in names)


def _resolve(target: object, about: str) -> list[Target]:
    """The overloads or the Function that a user's target stands for. `about` names the caller, for errors."""
    if isinstance(target, type) and issubclass(target, torch.autograd.Function):
        return [target]
    if isinstance(target, Overload):
        return [target]
    overload = private_torch.overload_of_custom_op(target)
    if overload:
        return [overload]
    name = private_torch.name_of_packet(target) or target
    if not isinstance(name, str):
        raise TypeError(
            f"{about} is given {target!r}, which is no operator. Pass a name such as 'aten::gelu', a torch.ops "
            "operator, a torch.library.custom_op, or a subclass of torch.autograd.Function."
        )
    if name.count("::") == 1:
        found = _overloads_for(name)
    else:
        found = []
    if not found:
        raise ValueError(
            f"{about} is given {name!r}, and torch knows no such operator. Write it as 'namespace::name', and import "
            "the library that defines it first."
        )
    return list(found)


def _overloads_for(name: str) -> list[Overload]:
    """`name` may end in an overload's."""
    packet, _, suffix = name.partition(".")
    overloads = private_torch.overloads_named(packet)
    return [each for each in overloads if suffix in ("", aten.schema_of(each).overload_name or "default")]


def _fits(function: Callable[..., Any], target: Target) -> bool:
    if isinstance(target, Overload):
        return taken_by(function, aten.schema_of(target).arguments) is not None
    parameters = _parameters_of_forward(target)
    if any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in parameters):
        return True
    required = sum(each.default is each.empty for each in parameters)
    return any(binds(inspect.signature(function), count) for count in range(required, len(parameters) + 1))


def _parameters_of_forward(function: type[torch.autograd.Function]) -> list[inspect.Parameter]:
    """Less `ctx`, which a class with `setup_context` does not take."""
    parameters = list(inspect.signature(function.forward).parameters.values())
    is_named = parameters and parameters[0].kind is not inspect.Parameter.VAR_POSITIONAL
    if takes_context(function) and is_named:
        return parameters[1:]
    return parameters


_Formula = TypeVar("_Formula", bound=Formula)


def _with_in_place_forms(formulas: dict[Target, _Formula]) -> dict[Target, _Formula]:
    in_place: dict[Target, _Formula] = {}
    for target, own in formulas.items():
        if isinstance(target, Overload) and is_in_place(f"{name_of(target)}_"):
            twin = private_torch.twin_of(target, f"{name_of(target)}_")
            if twin:
                in_place[twin] = own
    return {**in_place, **formulas}
