"""The one table of operators. Both exporters and the documented list are fed from it."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Callable, TypeVar

from ._builder import Builder

TORCHSCRIPT, DYNAMO = "TorchScript", "dynamo"
_FAMILIES = ("_sampling", "_norms", "_shapes")
_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Operator:
    """A lowering, the aten overloads it serves, and when it is needed.

    `lowering` and `fault` take a builder, then whichever of the aten schema's arguments they name.
    `fault` returns why stock's graph will not do, or None to keep it. It need not foresee
    stock's errors: when stock raises or has no translation, the lowering runs too.
    """

    overloads: tuple[str, ...]
    lowering: Callable[..., Any]
    fault: Callable[..., str | None] | None
    exporters: tuple[str, ...]

    @functools.cached_property
    def fault_arguments(self) -> frozenset[str]:
        """All that an adapter has to prepare for the usual node, whose graph stays stock's."""
        return frozenset(name.rstrip("_") for name in _parameters(self.fault)) if self.fault else frozenset()

    def find_fault(self, b: Builder, arguments: Mapping[str, Any]) -> str | None:
        return _call(self.fault, b, arguments) if self.fault else None

    def lower(self, b: Builder, arguments: Mapping[str, Any]) -> Any:
        if arguments.get("generator") is not None:
            b.export.warn_once(
                "generator",
                f"{b.name}: ONNX has no generator objects, so this is exported as an ordinary draw and the "
                "generator's seed is lost. Pass seed= to symbolics for results that repeat.",
            )
        return _call(self.lowering, b, arguments)


_operators: list[Operator] = []


def lowers(
    *overloads: str, fault: Callable[..., str | None] | None = None, only: str | None = None
) -> Callable[[_Function], _Function]:
    """Declare a lowering for aten overloads, written `name` or `name.overload`.

    For dynamo, `prims::name` and Python's `_operator::name` work too. Overloads that this torch lacks are skipped.
    `only` limits the declaration to one exporter.
    """

    def declare(lowering: _Function) -> _Function:
        _operators.append(Operator(overloads, lowering, fault, (only,) if only else (TORCHSCRIPT, DYNAMO)))
        return lowering

    return declare


def lowers_twins(*names: str) -> Callable[[_Function], _Function]:
    """Declare a lowering for operators of `_sized_twins`."""
    fault = always("torch.export fixes an argument that comes from a dynamic size at the example's")
    return lowers(*(f"symbolics::{name}" for name in names), fault=fault, only=DYNAMO)


def always(reason: str) -> Callable[[Builder], str]:
    """The fault of an operator for which stock's graph is never kept."""
    return lambda b: reason


def operators(exporter: str) -> list[Operator]:
    for family in _FAMILIES:
        importlib.import_module(f"{__package__}.{family}")
    return [operator for operator in _operators if exporter in operator.exporters]


@functools.cache
def _parameters(function: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)[1:]


def _call(function: Callable[..., Any], b: Builder, arguments: Mapping[str, Any]) -> Any:
    # A trailing underscore lets a parameter stand for an argument such as `from`.
    named = {name: arguments[name.rstrip("_")] for name in _parameters(function) if name.rstrip("_") in arguments}
    return function(b, **named)
