"""Running one of torch's decompositions, which is an FX graph, under the tracer."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from onnxscript_ops._interface import Call, Overload, name_of

if TYPE_CHECKING:
    import sympy


def _as_tensor(number: torch.Tensor | int) -> torch.Tensor:
    if isinstance(number, torch.Tensor):
        return number
    return torch.full((), number)


def _larger(first: torch.Tensor | int, second: torch.Tensor | int) -> torch.Tensor:
    return torch.maximum(_as_tensor(first), _as_tensor(second))


def _smaller(first: torch.Tensor | int, second: torch.Tensor | int) -> torch.Tensor:
    return torch.minimum(_as_tensor(first), _as_tensor(second))


def _rounded_down(number: torch.Tensor) -> torch.Tensor:
    return number.floor().long()


def _rounded_up(number: torch.Tensor) -> torch.Tensor:
    return number.ceil().long()


_ON_SIZES: dict[object, Callable[..., Any]] = {
    **{each: each for each in (operator.getitem, operator.add, operator.sub, operator.mul, operator.neg)},
    **{each: each for each in (operator.floordiv, operator.mod, operator.truediv, operator.pow)},
    **{each: each for each in (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)},
    math.floor: _rounded_down,
    math.ceil: _rounded_up,
    math.trunc: torch.Tensor.long,
}
_READS: dict[str, Callable[..., Any]] = {
    "aten::sym_size": torch.Tensor.size,
    "aten::sym_numel": torch.Tensor.numel,
    "aten::item": lambda x: x.reshape(()),
    "aten::_local_scalar_dense": lambda x: x.reshape(()),
    "aten::lift_fresh_copy": torch.clone,
    "aten::detach_": lambda x: x,
}
_CHECKS = ("aten::_assert", "aten::sym_constrain")  # a file does not make them
# By the name of sympy's class, or of torch's.
_EXPRESSIONS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    **dict.fromkeys(("Pow", "PowByNatural"), operator.pow),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    "FloatTrueDiv": operator.truediv,
    "Max": _larger,
    "Min": _smaller,
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "StrictLessThan": operator.lt,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "GreaterThan": operator.ge,
    "And": operator.and_,
    "Or": operator.or_,
}
_CONVERSIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "ToFloat": torch.Tensor.double,
    "TruncToInt": torch.Tensor.long,
    "FloorToInt": _rounded_down,
    "CeilToInt": _rounded_up,
}


def traced_expression(expression: sympy.Basic, values: Mapping[sympy.Symbol, torch.Tensor]) -> Any:
    """Raises a KeyError for a function that it does not know."""
    if expression.is_Symbol:
        return values[expression]
    if expression.is_Integer:
        return int(expression)
    if expression.is_Float:
        return float(expression)
    name = type(expression).__name__
    operands = [traced_expression(each, values) for each in expression.args]
    if name in _CONVERSIONS:
        return _CONVERSIONS[name](*operands)
    return functools.reduce(_EXPRESSIONS[name], operands)


class TracedInterpreter(torch.fx.Interpreter):
    """Each symbolic number becomes a tensor of rank 0, as sizes are in a trace. `run_operator` makes the calls."""

    def __init__(self, graph: torch.fx.GraphModule, run_operator: Callable[[Call], Any], widest: torch.dtype) -> None:
        super().__init__(graph)
        self.extra_traceback = False
        self._run_operator = run_operator
        self._on_sizes: dict[object, Callable[..., Any]] = {
            **_ON_SIZES,
            # An old torch, which must still import this module, lacks these.
            torch.sym_max: _larger,
            torch.sym_min: _smaller,
            torch.sym_float: lambda number: number.to(widest),
            torch.sym_sum: lambda numbers: sum(numbers[1:], numbers[0]),
        }

    def run_node(self, node: torch.fx.Node) -> Any:
        result = super().run_node(node)
        expected = node.meta.get("val")
        # A tensor in the place of a number may have promoted the result.
        is_promoted = isinstance(expected, torch.Tensor) and result.dtype != expected.dtype
        return result.to(expected.dtype) if is_promoted else result  # type: ignore[union-attr]

    def call_function(self, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if not isinstance(target, Overload):
            return self._on_sizes[target](*args)
        name = name_of(target)
        if name in _READS:
            return _READS[name](*args)
        if name.startswith(_CHECKS):
            return None
        return self._run_operator(Call(target, args, kwargs))
