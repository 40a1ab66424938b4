"""A formula, and the call that it stands in for."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Union

import torch

from .._core import aten
from .._core.calls import Arguments
from .._core.errors import UnsupportedError
from .._core.registry import call_by_name
from . import private_torch
from .private_torch import Overload

Target = Union[Overload, type[torch.autograd.Function]]
_NOTHING_TO_A_FILE = ("device", "layout", "pin_memory", "memory_format", "cudnn_enable", "cudnn_enabled")


def name_of(target: Target) -> str:
    if not isinstance(target, Overload):
        return target.__name__
    return aten.schema_of(target).name


@dataclass(frozen=True)
class Call:
    target: Target
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    forward: Callable[..., Any] | None = None  # of an autograd.Function, with its `ctx`

    @property
    def name(self) -> str:
        return name_of(self.target)

    @property
    def named(self) -> dict[str, Any]:
        """An operator's arguments under the names in its schema, defaults included."""
        return aten.named_arguments(self.target, self.args, self.kwargs)

    def run(self) -> Any:
        """With the real operator."""
        return (self.forward or self.target)(*self.args, **self.kwargs)

    def leaves(self) -> list[Any]:
        return private_torch.leaves((tuple(self.args), dict(self.kwargs)))

    def with_leaves(self, leaves: Sequence[object]) -> Call:
        args, kwargs = private_torch.with_leaves((tuple(self.args), dict(self.kwargs)), leaves)
        return Call(self.target, args, kwargs, self.forward)

    def on_copies(self) -> Call:
        """The same call, which can write to nothing of the model's."""
        leaves = [each.detach().clone() if isinstance(each, torch.Tensor) else each for each in self.leaves()]
        return self.with_leaves(leaves)

    def is_viewed_by(self, results: object) -> bool:
        """Whether one of them shares memory with an argument."""
        given = [each for each in self.leaves() if isinstance(each, torch.Tensor)]
        made = [each for each in private_torch.leaves(results) if isinstance(each, torch.Tensor)]
        return any(private_torch.shares_memory(one, other) for one in made for other in given)

    def restore_from(self, copy: Call) -> None:
        """Undo its writes."""
        for own, saved in zip(self.leaves(), copy.leaves()):
            if isinstance(own, torch.Tensor) and not torch.equal(own, saved):
                own.data.copy_(saved)


@dataclass(frozen=True)
class Formula:
    """One of ours. It takes whichever arguments of the schema it names, and so does `fault`.

    It runs where `fault` returns why the exporter's translation will not do. Without one, it runs where there is no
    translation.
    """

    function: Callable[..., Any]
    fault: Callable[..., str | None] | None = None

    def find_fault(self, call: Call) -> str | None:
        if not self.fault:
            return None
        return call_by_name(self.fault, call.named)

    def compute(self, call: Call) -> Any:
        return call_by_name(self.function, call.named)

    def __call__(self, call: Call) -> Any:
        result = self.compute(call)
        if self._serves_in_place(call):
            return call.args[0].copy_(result)
        # The model may go on to write to the result.
        gives_new_tensors = isinstance(call.target, Overload) and not _may_give_views(call.target)
        if gives_new_tensors and call.is_viewed_by(result):
            return private_torch.with_leaves(result, [_copied(each) for each in private_torch.leaves(result)])
        return result

    def _serves_in_place(self, call: Call) -> bool:
        """The formula for `aten::erf` serves `aten::erf_` too."""
        return is_in_place(call.name)


@dataclass(frozen=True)
class UsersFormula(Formula):
    """It takes the operator's arguments in their order, under any names, and always runs."""

    registered_for: str = ""
    check: bool = True

    @property
    def where(self) -> str:
        return place_of(self.function)

    def describe(self) -> str:
        return f"The formula for {self.registered_for} in {self.where}"

    def find_fault(self, call: Call) -> str:
        return f"your formula in {self.where}"

    def compute(self, call: Call) -> Any:
        """Call the user's function with the arguments that it names. The others must have their defaults."""
        if not isinstance(call.target, Overload):
            return self.function(*call.args, **call.kwargs)
        given = call.named
        parameters = aten.schema_of(call.target).arguments
        by_position, by_name = taken_by(self.function, parameters) or ([], [])
        for each in parameters:
            if each.name not in (*by_position, *by_name) and not _is_default(given[each.name], each):
                raise UnsupportedError(
                    f"{self.describe()} has no parameter for `{each.name}`, which the model passes. Add one."
                )
        return self.function(*(given[name] for name in by_position), **{name: given[name] for name in by_name})

    def _serves_in_place(self, call: Call) -> bool:
        return call.name != self.registered_for and is_in_place(call.name)


@dataclass(frozen=True)
class CallFormula:
    """One of ours for a Python function. Both take its arguments as `calls.bind` names them."""

    function: Callable[..., Any]
    is_needed: Callable[[Arguments], bool]


def has_a_dynamic_size(given: object) -> bool:
    """Whether it is a symbolic number, or a sequence that holds one."""
    if isinstance(given, (list, tuple)):
        return any(map(has_a_dynamic_size, given))
    return aten.is_symbolic(given)


def _may_give_views(overload: Overload) -> bool:
    return any(each.alias_info is not None for each in aten.schema_of(overload).returns)


def _copied(given: object) -> object:
    if not isinstance(given, torch.Tensor):
        return given
    return given.clone()


def takes_context(function: type[torch.autograd.Function]) -> bool:
    """Whether the first parameter of its `forward` is `ctx`."""
    usual = getattr(torch.autograd.Function, "setup_context", None)  # which torch 1.13 lacks
    return getattr(function, "setup_context", None) is usual


def is_in_place(name: str) -> bool:
    return name.startswith("aten::") and name.endswith("_") and not name.endswith("__")


def taken_by(function: Callable[..., Any], parameters: Sequence[torch.Argument]) -> tuple[list[str], list[str]] | None:
    """The arguments that a function takes by position and by name, or None if it does not fit.

    It may leave out the last ones, if those have defaults.
    """
    signature = inspect.signature(function)
    takes_any_name = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
    for count in reversed(range(len(parameters) + 1)):
        first = parameters[:count]
        rest = parameters[count:]
        if any(each.kwarg_only for each in first):
            continue
        by_name = [each.name for each in rest if takes_any_name or each.name in signature.parameters]
        is_complete = all(each.name in (*by_name, *_NOTHING_TO_A_FILE) or each.has_default_value() for each in rest)
        if is_complete and binds(signature, count, by_name):
            return [each.name for each in first], by_name
    return None


def binds(signature: inspect.Signature, count: int, names: Sequence[str] = ()) -> bool:
    try:
        signature.bind(*[None] * count, **dict.fromkeys(names))
    except TypeError:
        return False
    return True


def _is_default(given: object, parameter: torch.Argument) -> bool:
    if parameter.name in _NOTHING_TO_A_FILE:
        return True
    return not isinstance(given, torch.Tensor) and given == parameter.default_value


def place_of(function: Callable[..., Any]) -> str:
    """Its file and first line. A partial function has those of the function inside."""
    function = inspect.unwrap(getattr(function, "func", function))
    code = getattr(function, "__code__", None)
    if code:
        return f"{code.co_filename}:{code.co_firstlineno}"
    return repr(function)
