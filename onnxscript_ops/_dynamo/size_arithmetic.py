"""Arithmetic on dynamic sizes that the exporter cannot translate, or would round otherwise than Python."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from .._core import aten

if TYPE_CHECKING:
    from typing_extensions import TypeGuard

_aten = torch.ops.aten
_ROUNDINGS = (math.floor, math.ceil, math.trunc, round)
_STEPS = (operator.mod, operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_ITEMS = (_aten.item.default, _aten._local_scalar_dense.default)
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


def compute_in_float64(graph: torch.fx.Graph) -> None:
    """The exporter computes Python's floats in float32. There `math.floor(100 * 0.29)` is 29, and in Python 28.

    That shows where a float is rounded or compared, and in a float64 tensor. Elsewhere PyTorch's graph stays.
    """
    for node in list(graph.nodes):
        if not node.users:
            continue
        with graph.inserting_before(node):
            for position in _arguments_to_widen(node):
                node.update_arg(position, _in_float64(graph, node.args[position]))


def _arguments_to_widen(node: torch.fx.Node) -> Sequence[int]:
    floats = [position for position, each in enumerate(node.args) if _is_a_float(each)]
    if node.target in _ROUNDINGS:
        return [] if _rounds_alike_in_float32(node.args[0]) else [0]
    if node.target in _STEPS and floats:
        return [] if all(map(_is_exact, node.args)) else [0, 1]
    if getattr(node.meta.get("val"), "dtype", None) == torch.float64:
        return [position for position in floats if not _is_exact(node.args[position])]
    return []


def _is_a_float(number: object) -> TypeGuard[torch.fx.Node]:
    """That is computed at run time."""
    return isinstance(number, torch.fx.Node) and isinstance(number.meta.get("val"), torch.SymFloat)


def _rounds_alike_in_float32(number: Any) -> bool:
    """As one quotient of two exact numbers does."""
    if _operation(number) == "truediv":
        return all(map(_is_exact, number.args))
    return _is_exact(number)


def _is_exact(number: Any) -> bool:
    if not isinstance(number, torch.fx.Node):
        return aten.is_exact_in_float32(number)
    if _float64_source(number):
        return False
    operation = _operation(number)
    if operation in ("truediv", "pow", "_sym_sqrt"):
        return False
    return not operation or all(_is_exact(each) and not _is_an_item(each) for each in number.args)


def _is_an_item(number: object) -> TypeGuard[torch.fx.Node]:
    """A float from a tensor, which may fill all its digits."""
    return _is_a_float(number) and number.target in _ITEMS


def _operation(number: object) -> str:
    """The name of the float arithmetic that has made it, or nothing."""
    if not _is_a_float(number):
        return ""
    name = getattr(number.target, "__name__", "")
    return name if name in _ON_TENSORS else ""


def _float64_source(number: object) -> torch.fx.Node | None:
    """The tensor whose `item()` it is, if float32 cannot hold that."""
    if not _is_an_item(number):
        return None
    (tensor,) = number.all_input_nodes
    return tensor if tensor.meta["val"].dtype == torch.float64 else None


def _in_float64(graph: torch.fx.Graph, number: Any) -> torch.fx.Node:
    operation = _operation(number)
    source = _float64_source(number)
    if operation:
        operands = tuple(_in_float64(graph, each) for each in number.args)
        wide = graph.call_function(_ON_TENSORS[operation], operands)
    elif source:
        wide = graph.call_function(_aten.squeeze.default, (source,))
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
