"""What the evaluator holds for a value: a Python constant, a tuple, a container, or a symbol in the new graph."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

from onnxscript_ops._interface import Shape

MISSING: Any = object()  # in place of an example that could not be computed
UNSET: Any = object()  # a variable on a path that has already returned
_births = itertools.count()


class CannotEvaluate(Exception):
    pass


class Raised(Exception):
    """This path of the model ends in an exception."""


class KeepInGraph(Exception):
    """Start again, and leave the list or the loop of this node to run time."""

    def __init__(self, node: Any) -> None:
        self.node = node


@dataclass(eq=False)
class Symbol:
    raw: Any
    example: Any = MISSING  # its dtype and device hold for every input
    has_fixed_rank: bool = False  # whether the example's does too; of a list, that of each element
    shape: Shape | None = None  # of a tensor of fixed rank, with the sizes that follow from static ones


class Container:
    """Is changed in place, like the one that it stands for."""

    def __init__(self, content: Any, type_: Any, origin: Any) -> None:
        super().__init__(content)  # type: ignore[call-arg]
        self.type, self.origin, self.born = type_, origin, now()
        self.is_copied = False  # into something that would not see a later change

    def content(self) -> Any:
        return dict(self) if isinstance(self, dict) else list(self)  # type: ignore[call-overload]

    def restore(self: Any, content: Any) -> None:
        self.clear()
        (self.update if isinstance(self, dict) else self.extend)(content)


class Items(Container, list):  # type: ignore[type-arg]
    pass


class Entries(Container, dict):  # type: ignore[type-arg]
    pass


class Instance(Entries):
    """An object's attributes. Those of a module are read from `source` when they are first needed."""

    source: Any = None
    path = ""


def now() -> int:
    return next(_births)


def is_constant(value: Any) -> bool:
    if isinstance(value, (list, tuple, dict)) and not isinstance(value, Instance):
        return all(map(is_constant, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, (Symbol, Instance)) and value is not UNSET


def symbols_in(value: Any) -> list[Symbol]:
    if isinstance(value, (list, tuple, dict)):
        return [each for item in (value.values() if isinstance(value, dict) else value) for each in symbols_in(item)]
    return [value] if isinstance(value, Symbol) else []


def example_of(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: example_of(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(map(example_of, value))
    return value.example if isinstance(value, Symbol) else value
