"""Arithmetic on dynamic sizes that the exporter cannot translate, or would round otherwise than Python."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any, cast

import torch

from .._core import aten

_aten = torch.ops.aten
_ROUNDINGS = (math.floor, math.ceil, math.trunc, round)
_ON_TENSORS: dict[str, Callable[..., object]] = {
    "add": _aten.add.Tensor,
    "sub": _aten.sub.Tensor,
    "mul": _aten.mul.Tensor,
    "truediv": _aten.div.Tensor,
    "pow": _aten.pow.Tensor_Tensor,
    "neg": _aten.neg.default,
    "sym_max": _aten.maximum.default,
    "sym_min": _aten.minimum.default,
    "_sym_sqrt": _aten.sqrt.default,
}
_EXACT_PARTS = 16  # float32 holds the product of a size with a whole number of sixteenths


def spell_out_float_remainders(graph: torch.fx.Graph) -> None:
    """The exporter writes a Mod that takes only integers. Python's `a % b` is `a - floor(a / b) * b`."""

    def call(function: Callable[..., object], *operands: object, like: object) -> torch.fx.Node:
        made = graph.call_function(function, cast(Any, operands))
        made.meta["val"] = like
        return made

    for node in graph.find_nodes(op="call_function", target=operator.mod):
        remainder = node.meta.get("val")
        if not isinstance(remainder, torch.SymFloat):
            continue
        with graph.inserting_before(node):
            dividend, divisor = (call(torch.sym_float, each, like=remainder) for each in node.args)
            quotient = call(operator.truediv, dividend, divisor, like=remainder)
            floored = call(math.floor, quotient, like=math.floor(remainder))
            times = call(torch.sym_float, floored, like=remainder)
            multiple = call(operator.mul, times, divisor, like=remainder)
        node.target = operator.sub
        node.args = dividend, multiple


def round_in_float64(graph: torch.fx.Graph) -> None:
    """The exporter computes Python's floats in float32. There `math.floor(100 * 0.29)` is 29, and in Python 28."""
    for node in graph.nodes:
        if node.target in _ROUNDINGS and not _rounds_alike_in_float32(node.args[0]):
            with graph.inserting_before(node):
                node.update_arg(0, _in_float64(graph, node.args[0]))


def _rounds_alike_in_float32(number: Any) -> bool:
    """As one quotient of two exact numbers does. PyTorch's graph then stays."""
    if _operation(number) == "truediv":
        return all(map(_is_exact, number.args))
    return _is_exact(number)


def _is_exact(number: Any) -> bool:
    if not isinstance(number, torch.fx.Node):
        return float(number * _EXACT_PARTS).is_integer()
    operation = _operation(number)
    if operation in ("truediv", "pow", "_sym_sqrt"):
        return False
    return not operation or all(map(_is_exact, number.args))


def _operation(number: Any) -> str:
    """The name of the float arithmetic that has made it, or nothing."""
    if not isinstance(number, torch.fx.Node) or not isinstance(number.meta.get("val"), torch.SymFloat):
        return ""
    name = getattr(number.target, "__name__", "")
    return name if name in _ON_TENSORS else ""


def _in_float64(graph: torch.fx.Graph, number: Any) -> torch.fx.Node:
    operation = _operation(number)
    if operation:
        operands = tuple(_in_float64(graph, each) for each in number.args)
        wide = graph.call_function(_ON_TENSORS[operation], operands)
    else:
        wide = graph.call_function(_aten.scalar_tensor.default, (number,), {"dtype": torch.float64})
    wide.meta["val"] = torch.empty((), dtype=torch.float64, device="meta")
    return wide


def spell_out_strides(graph: torch.fx.Graph) -> None:
    """ONNX has no operator that reads a stride, but nearly every one is a product of sizes."""
    for node in graph.find_nodes(op="call_function", target=_aten.sym_stride.int):
        (tensor,) = node.all_input_nodes
        axes = _axes_that_multiply_to(node.meta["val"], tensor.meta["val"].shape)
        if axes:
            with graph.inserting_before(node):
                product = _product_of_sizes(graph, tensor, axes)
            node.target = operator.mul
            node.args = product, 1


def _axes_that_multiply_to(stride: torch.SymInt, shape: torch.Size) -> tuple[int, ...]:
    for count in range(1, len(shape)):
        for axes in itertools.combinations(range(len(shape)), count):
            sizes = [shape[axis] for axis in axes]
            if_not_empty = [torch.sym_max(size, 1) for size in sizes]  # which is how torch may write a stride
            if any(aten.is_certain(math.prod(each) == stride) for each in (sizes, if_not_empty)):
                return axes
    return ()


def _product_of_sizes(graph: torch.fx.Graph, tensor: torch.fx.Node, axes: tuple[int, ...]) -> torch.fx.Node:
    *others, last = axes
    size = graph.call_function(_aten.sym_size.int, (tensor, last))
    size.meta["val"] = tensor.meta["val"].shape[last]
    if not others:
        return size
    rest = _product_of_sizes(graph, tensor, tuple(others))
    product = graph.call_function(operator.mul, (rest, size))
    product.meta["val"] = rest.meta["val"] * size.meta["val"]
    return product
