"""Keeping sizes symbolic in the arguments that aten declares as plain integers.

Given `x.size(2) // 2` for a pooling window, torch.export records the example's number and a guard. The ONNX exporter
drops the guard, so the file is wrong at other sizes. The number is lost before any operator is called, so the formula
stands in for the Python function.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ..._core import aten, calls
from ..._formulas.registry import formulas_for_calls
from .. import formulas, private_torch
from .squeezes import listed_axes

_SQUEEZES = (torch.squeeze, torch.Tensor.squeeze, torch.Tensor.squeeze_, torch.squeeze_copy)


def reroute(call: Callable[[], Any], function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Make one call of the model's. `call` makes it as torch.export would."""
    in_force = formulas.current()
    if in_force is None:
        return call()
    if function in _SQUEEZES:
        _assume_squeezed_sizes(calls.bind(function, args, kwargs) or {})
    by_formula = _formula_call(function, args, kwargs)
    if by_formula:
        return by_formula()
    return in_force.before_sizes_are_fixed(call, function, args, kwargs)


def reroute_node(node: torch.fx.Node, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """The same in the body of a torch.cond, whose calls dynamo writes into a graph before it makes them."""
    if formulas.current() is None or node.op not in ("call_function", "call_method"):
        return
    if isinstance(node.target, str):
        function = getattr(torch.Tensor, node.target, None)
    else:
        function = node.target
    if _formula_call(function, args, kwargs):
        node.op = "call_function"
        node.target = _rerouted(function)


@functools.cache
def _rerouted(function: Callable[..., Any]) -> Callable[..., Any]:
    def rerouted(*args: Any, **kwargs: Any) -> Any:
        return reroute(lambda: function(*args, **kwargs), function, args, kwargs)

    return rerouted


def _formula_call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Callable[[], Any] | None:
    """None where the call can stay."""
    formula = formulas_for_calls().get(function)
    arguments = None
    if formula:
        arguments = calls.bind(function, args, kwargs)
    if formula is None or arguments is None:
        return None
    if not formula.is_needed(arguments) or not calls.takes(formula.function, arguments):
        return None
    return functools.partial(formula.function, **arguments)


def _assume_squeezed_sizes(arguments: calls.Arguments) -> None:
    """The exporter takes no dynamic size for 1, and would keep the axis even for the example."""
    if "dim" in arguments:
        for axis in listed_axes(arguments):
            size = arguments["input"].shape[axis]
            if aten.is_symbolic(size) and private_torch.example_value(size) == 1:
                private_torch.assume(size == 1)
