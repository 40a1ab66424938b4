"""Testing in the file what torch.export has assumed about the sizes of the inputs."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import torch

from .._core import guards
from .._core.builder import Builder
from .._core.export import Export
from .._core.file_builder import FileBuilder
from .._core.value import Value
from . import private_torch
from .capture.assumptions import Finding, Record
from .private_torch import Expression

if TYPE_CHECKING:
    import onnx_ir as ir


def _folded(function: Callable[[Builder, Value, Value], Value]) -> Callable[..., Value]:
    return lambda b, *operands: functools.reduce(functools.partial(function, b), operands)


def _plain(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda b, *operands: function(*operands)


def _node(op_type: str) -> Callable[..., Value]:
    return lambda b, *operands: b.op(op_type, *operands)


# By sympy's name. Every number is a float here, so that Floor rounds as Python does.
_FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: _folded(_node(name)) for name in ("Add", "Mul", "Min", "Max", "And", "Or")},
    **dict.fromkeys(("FloorDiv", "CleanDiv"), lambda b, x, y: b.floor(x / y)),
    **dict.fromkeys(("Mod", "PythonMod"), lambda b, x, y: x - b.floor(x / y) * y),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), _plain(operator.truediv)),
    "ToFloat": lambda b, x: x,
    "FloorToInt": _node("Floor"),
    "CeilToInt": _node("Ceil"),
    "TruncToInt": lambda b, x: b.cast_like(b.cast(x, torch.int64), x),
    "Not": _node("Not"),
    "Equality": _node("Equal"),
    "Unequality": lambda b, x, y: ~b.op("Equal", x, y),
    "StrictLessThan": _node("Less"),
    "StrictGreaterThan": _node("Greater"),
    "LessThan": lambda b, x, y: ~(x > y),
    "GreaterThan": lambda b, x, y: ~(x < y),
}


class SizeTests:
    """Adds nodes at the end of the graph that `program` was translated to."""

    def __init__(self, program: torch.export.ExportedProgram, model: ir.Model, export: Export) -> None:
        self._sizes = private_torch.input_sizes(program)
        self._inputs = {each.name: each for each in model.graph.inputs}
        names = (f"symbolics_assumption_{number}" for number in itertools.count())
        # A graph that only returns its input has none.
        opset = model.opset_imports.setdefault("", private_torch.BASE_OPSET)
        self.b = FileBuilder(model.graph, None, opset, export, lambda stem: next(names))

    def holds(self, expression: Expression) -> Value:
        if private_torch.function_names(expression) <= _FUNCTIONS.keys():
            return self._value(expression)
        # Only the example's sizes are then known to be right.
        equal = [self.b.op("Equal", self._size(each), self._sizes[each].example) for each in expression.free_symbols]
        return functools.reduce(operator.and_, equal)

    def _size(self, symbol: Expression) -> Value:
        size = self._sizes[symbol]
        return self.b.gather(self.b.op("Shape", self.b.wrap(self._inputs[size.input])), size.dim)

    def _value(self, expression: Expression) -> Value:
        if expression.is_Symbol:
            return self.b.cast(self._size(expression), self.b.widest_float)
        if expression.is_Number:
            return self.b.const(float(expression), self.b.widest_float)
        return _FUNCTIONS[type(expression).__name__](self.b, *map(self._value, expression.args))


def announced_findings(program: torch.export.ExportedProgram, export: Export) -> list[Finding]:
    """For a program that we have not watched, so that nothing tells a check from a branch. Each gets a guard."""
    record = Record(program)
    by_expression = {each.expression: each for each in (*record.unwatched_findings(), *record.mispredictions())}
    findings = list(by_expression.values())
    for each in findings:
        missing = f"In {each.where or 'the model'}, {each.cause}, so the file holds only the example's."
        guards.announce(export, missing, each.way_out, is_quiet=not record.is_false_nearby(each.expression))
    return findings if export.settings.strict else []


def add_guards(
    findings: Sequence[Finding], program: torch.export.ExportedProgram, export: Export, model: ir.Model
) -> None:
    """Make the file fail for sizes at which one of the findings does not hold."""
    tests = SizeTests(program, model, export)
    b = tests.b
    outputs = model.graph.outputs
    status = guards.all_clear(b)
    for number, each in enumerate(findings):
        name = guards.message(each.where) + "'" * number  # node names must differ
        status = guards.guard(b, status, tests.holds(each.expression), True, name)
    old = outputs[0]
    new = guards.depending_on(b, status, b.wrap(outputs[0])).raw
    old.name, new.name, new.type, new.shape = new.name, old.name, old.type, old.shape
    outputs[0] = new
