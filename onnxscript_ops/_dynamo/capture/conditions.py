"""A truth value that Python asks for while torch.export runs, and the marker that keeps it in the program."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import torch

from ..._core.questions import Axis, OnData, OnSizes, Sizes
from .. import private_torch
from .example_values import UNKNOWN
from .open_graph import OpenGraph

_NUMBER = "symbolics_condition"


class Surroundings(Protocol):
    graph: OpenGraph
    axes: dict[str, Axis]  # by the names of their symbols

    def value_of(self, node: torch.fx.Node) -> object: ...


class ExportedCondition:
    def __init__(self, truth: torch.Tensor | torch.SymBool, surroundings: Surroundings) -> None:
        self._truth = truth
        self._surroundings = surroundings
        if isinstance(truth, torch.SymBool):
            self.expression = private_torch.expression_of(truth)
        else:
            self.expression = None
        self.is_on_sizes = self.expression is not None and all(
            symbol.name in surroundings.axes for symbol in self.expression.free_symbols
        )
        self.is_fixed = False  # by the model's stored tensors
        self.number: int | None = None
        # A node of its own stands at this point of the program, whatever is written to the tensor later.
        self._tensor = None if self.is_on_sizes else self._as_tensor()

    def _as_tensor(self) -> torch.Tensor:
        """The truth as a boolean scalar with a node of its own."""
        if isinstance(self._truth, torch.SymBool):
            return torch.scalar_tensor(self._truth, dtype=torch.bool)  # type: ignore[arg-type]
        if self._truth.dim():
            scalar = self._truth.reshape(())
        else:
            scalar = self._truth
        if scalar.dtype == torch.bool:
            return scalar.clone()
        return scalar != 0

    @property
    def _node(self) -> torch.fx.Node:
        return private_torch.node_of(self._surroundings.graph.tracer, self._tensor)

    @property
    def is_narrowed(self) -> bool:
        return isinstance(self._truth, torch.SymBool) and private_torch.is_narrowed(self._truth, self.expression)

    @property
    def can_be_a_formula(self) -> bool:
        return self.is_on_sizes and private_torch.is_only_renamed(self._truth, self.expression)

    def keep(self, number: int) -> None:
        self.number = number
        truth = self._as_tensor() if self._tensor is None else self._tensor
        marker()(truth, number)

    def answer_for_example(self) -> bool | None:
        if self.is_on_sizes:
            return private_torch.example_truth(self._truth)
        value = self._surroundings.value_of(self._node)
        if value is UNKNOWN:
            return None
        return private_torch.real_truth(value)

    def read(self) -> OnData | OnSizes | None:
        if self.is_on_sizes:
            return _on_sizes(self.expression, self._surroundings.axes)
        graph = self._surroundings.graph
        self.is_fixed = not graph.varies(self._node)
        if self.is_fixed:
            return None
        return OnData(graph.identity(self._node))


class SettledComparison:
    """A comparison of sizes that torch.export has settled, which is right unless one of them is 0."""

    def __init__(self, name: str, sides: Sequence[torch.SymInt], answer: bool, axes: Mapping[str, Axis]) -> None:
        self._compare = getattr(operator, name)
        self._sides = sides
        self._answer = answer
        self.expression = private_torch.comparison_for_any_size(name, *sides)
        self._axes = axes
        symbols = self.expression.free_symbols
        self.can_vary = bool(symbols) and all(symbol.name in axes for symbol in symbols)
        self.is_on_sizes = True
        self.is_narrowed = False
        self.can_be_a_formula = False
        self.number: int | None = None

    def keep(self, number: int) -> None:
        self.number = number
        tensors = (torch.scalar_tensor(each, dtype=torch.int64) for each in self._sides)  # type: ignore[arg-type]
        marker()(self._compare(*tensors), number)

    def answer_for_example(self) -> bool:
        return self._answer

    def read(self) -> OnSizes | None:
        return _on_sizes(self.expression, self._axes)


class SizeFormula:
    """A condition that holds for the example. It is tested on the file's inputs, so the program needs no marker."""

    def __init__(
        self, expression: private_torch.Expression, axes: Mapping[str, Axis], kept: dict[int, private_torch.Expression]
    ) -> None:
        self._expression = expression
        self._axes = axes
        self._kept = kept

    def keep(self, number: int) -> None:
        self._kept[number] = self._expression

    def answer_for_example(self) -> bool:
        return True

    def read(self) -> OnSizes | None:
        is_on_axes = all(symbol.name in self._axes for symbol in self._expression.free_symbols)
        if not is_on_axes:
            return None
        return _on_sizes(self._expression, self._axes)


def _on_sizes(expression: private_torch.Expression, axes: Mapping[str, Axis]) -> OnSizes | None:
    """A condition that can be evaluated at other sizes, or None if it has no dynamic axis."""
    own = {symbol: axes[symbol.name] for symbol in expression.free_symbols}
    if not own:
        return None
    evaluate = private_torch.evaluator(expression)

    def holds(sizes: Sizes) -> bool | None:
        try:
            return bool(evaluate({symbol: axis.length(sizes[axis.name]) for symbol, axis in own.items()}))
        except ArithmeticError:
            return None

    names = {axis.name for axis in own.values()}
    answer_if_equal = {"==": True, "!=": False}.get(getattr(expression, "rel_op", ""))
    return OnSizes(str(expression), holds, names, private_torch.literals_in(expression), answer_if_equal)


@functools.cache
def marker() -> Callable[[torch.Tensor, int], torch.Tensor]:
    """An operator that no pass removes, though nothing uses its result."""
    library = torch.library.Library("symbolics", "FRAGMENT")
    library.define("condition(Tensor condition, int number) -> Tensor")
    library.impl("condition", lambda condition, number: condition.clone(), "CompositeExplicitAutograd")
    overload = torch.ops.symbolics.condition.default
    vars(overload)["library"] = library  # whose end would be the operator's
    torch.fx.node.has_side_effect(overload)
    return overload


def drop_markers(program: torch.export.ExportedProgram, kept: set[int]) -> None:
    """Remove the markers of the conditions that the file does not need."""
    for module in program.graph_module.modules():
        markers = [node for node in module.graph.nodes if node.target is marker() and node.args[1] not in kept]
        for node in markers:
            (condition,) = node.all_input_nodes
            module.graph.erase_node(node)
            if not condition.users and condition.op == "call_function":
                module.graph.erase_node(condition)
        if markers:
            module.recompile()


def make_markers_translatable(program: torch.export.ExportedProgram) -> None:
    """Once it is decomposed, no node of a program is removed any more."""
    for node in program.graph.nodes:
        if node.target is marker():
            node.meta[_NUMBER] = node.args[1]
            node.target = torch.ops.aten.clone.default
            node.args = node.args[:1]


def number_of(node: torch.fx.Node | None) -> int | None:
    """That of the condition which a translatable marker stands for."""
    if node is None:
        return None
    return node.meta.get(_NUMBER)
