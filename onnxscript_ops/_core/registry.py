"""The one table of operators. Both exporters and the documented list are fed from it."""

from __future__ import annotations

import functools
import importlib
import inspect
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Callable, TypeVar

from .builder import Builder

TORCHSCRIPT, DYNAMO = "TorchScript", "dynamo"
_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Operator:
    """A lowering, the aten overloads it serves, and when it is needed.

    `lowering` and `fault` take a builder, then whichever of the aten schema's arguments they name.
    `fault` returns why stock's graph will not do, or None to keep it. It need not foresee
    stock's errors: when stock raises or has no translation, the lowering runs too.

    A sampler has `draws`, which takes arguments in the same way but no builder, and tells whether this call
    draws. One that does makes exactly one draw, so that a file and its replay number theirs alike.
    """

    overloads: tuple[str, ...]
    lowering: Callable[..., Any]
    fault: Callable[..., str | None] | None
    exporters: tuple[str, ...]
    draws: Callable[..., bool] | None = None
    takes_complex: bool = False  # dynamo picks another translation where an argument is complex

    @functools.cached_property
    def fault_arguments(self) -> frozenset[str]:
        """All that an adapter has to prepare for the usual node, whose graph stays stock's."""
        if self.fault:
            return frozenset(name.rstrip("_") for name in _parameters(self.fault)[1:])
        return frozenset()

    def is_drawing(self, arguments: Mapping[str, Any]) -> bool:
        return self.draws is not None and call_by_name(self.draws, arguments)

    def find_fault(self, b: Builder, arguments: Mapping[str, Any]) -> str | None:
        if not self.fault:
            return None
        return call_by_name(self.fault, arguments, b)

    def lower(self, b: Builder, arguments: Mapping[str, Any]) -> Any:
        if arguments.get("generator") is not None:
            b.export.warn_of_a_generator(b.name)
        return call_by_name(self.lowering, arguments, b)


_operators: list[Operator] = []


def lowers(
    *overloads: str,
    fault: Callable[..., str | None] | None = None,
    only: str | None = None,
    draws: Callable[..., bool] | None = None,
    takes_complex: bool = False,
) -> Callable[[_Function], _Function]:
    """Declare a lowering for aten overloads, written `name` or `name.overload`.

    An operator of another library is written `library::name`. For dynamo, `prims::name` works too, and so do
    `_operator::name`, `builtins::name` and `torch::name` for arithmetic on sizes. Those that torch lacks are skipped.
    `only` limits the declaration to one exporter.
    """

    def declare(lowering: _Function) -> _Function:
        exporters = (only,) if only else (TORCHSCRIPT, DYNAMO)
        _operators.append(Operator(overloads, lowering, fault, exporters, draws, takes_complex))
        return lowering

    return declare


def samples(
    *overloads: str, draws: Callable[..., bool] = lambda: True, **options: Any
) -> Callable[[_Function], _Function]:
    """`lowers`, for an operator that draws random numbers."""
    return lowers(*overloads, draws=draws, **options)


def lowers_sized(*names: str) -> Callable[[_Function], _Function]:
    """Declare a lowering for the operators in `_formulas.sized_operators`."""
    fault = always("torch.export fixes an argument that comes from a dynamic size at the example's")
    return lowers(*(f"symbolics::{name}" for name in names), fault=fault, only=DYNAMO)


class Harmless(str):
    """A fault where stock's graph is right or fails loudly. It stays, at an opset too old for our lowerings."""


def always(reason: str) -> Callable[[Builder], str]:
    """The fault of an operator for which stock's graph is never kept."""
    return lambda b: reason


def operators(exporter: str | None = None) -> list[Operator]:
    """Those declared for one exporter, or all."""
    import_modules_of("onnxscript_ops._ops")
    return [operator for operator in _operators if exporter is None or exporter in operator.exporters]


@functools.cache
def import_modules_of(name: str) -> None:
    """A new module of declarations is found by itself."""
    package = importlib.import_module(name)
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)


@functools.cache
def sampler(name: str, overload: str = "") -> Operator | None:
    """The sampler for a name such as `aten::normal_`: that of the overload if it is declared, else of any."""
    declared = _samplers().get(name.removeprefix("aten::"), {})
    return declared.get(overload) or next(iter(declared.values()), None)


def sampler_names() -> list[str]:
    return [f"aten::{name}" for name in _samplers()]


@functools.cache
def _samplers() -> dict[str, dict[str, Operator]]:
    found: dict[str, dict[str, Operator]] = {}
    for operator in (each for each in operators() if each.draws):
        for name, _, overload in (each.partition(".") for each in operator.overloads):
            found.setdefault(name, {})[overload] = operator
    return {**{f"{name}_": each for name, each in found.items()}, **found}


@functools.cache
def _parameters(function: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)


def call_by_name(function: Callable[..., Any], arguments: Mapping[str, Any], *first: Any) -> Any:
    """Passes `first`, and then those arguments that it names. `from_` stands for `from`."""
    names = _parameters(function)[len(first) :]
    return function(*first, **{name: arguments[name.rstrip("_")] for name in names if name.rstrip("_") in arguments})
