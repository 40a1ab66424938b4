"""The torch functions that give Python a truth value, each written as questions on tensors and sizes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import torch

Ask = Callable[[object], bool]  # takes a tensor of one element, or a comparison of sizes


def _is_nonzero(ask: Ask, input: torch.Tensor) -> bool:
    return ask(input)


def _is_same_size(ask: Ask, input: torch.Tensor, other: torch.Tensor) -> bool:
    if input.dim() != other.dim():
        return False
    return all(ask(size == other_size) for size, other_size in zip(input.shape, other.shape))


def _equal(ask: Ask, input: torch.Tensor, other: torch.Tensor) -> bool:
    return _is_same_size(ask, input, other) and ask((input == other).all())


def _allclose(
    ask: Ask, input: torch.Tensor, other: torch.Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """The TorchScript exporter has no `isclose`."""
    distance = (input - other).abs()
    is_near = (distance <= atol + rtol * other.abs()) & (distance < math.inf)
    is_close = is_near | (input == other)
    if equal_nan:
        is_close = is_close | (input.isnan() & other.isnan())
    return ask(is_close.all())


def _contains(ask: Ask, input: torch.Tensor, element: torch.Tensor | float) -> bool:
    return ask((input == element).any())


def as_a_number(function: object, args: Sequence[object]) -> Callable[[bool], object] | None:
    """For `int` or `float` of a truth value, which is a question too: how to convert the answer."""
    convert = _CONVERSIONS.get(function)
    if convert and isinstance(args[0], torch.Tensor) and args[0].dtype == torch.bool:
        return convert
    return None


_CONVERSIONS: dict[object, Callable[[bool], object]] = {
    torch.Tensor.__int__: int,
    torch.Tensor.__index__: int,
    torch.Tensor.__float__: float,
}
TRUTHS: dict[object, Callable[..., bool]] = {
    torch.Tensor.__bool__: _is_nonzero,
    torch.Tensor.is_nonzero: _is_nonzero,
    torch.is_nonzero: _is_nonzero,
    torch.Tensor.is_same_size: _is_same_size,
    torch.is_same_size: _is_same_size,
    torch.Tensor.equal: _equal,
    torch.equal: _equal,
    torch.Tensor.allclose: _allclose,
    torch.allclose: _allclose,
    torch.Tensor.__contains__: _contains,
}
# The names of the methods that give Python a tensor's elements as a number, a list or an array.
GIVE_ELEMENTS = {
    "__complex__",
    "__float__",
    "__index__",
    "__int__",
    "item",
    "tolist",
    "numpy",
    "__array__",
    "__dlpack__",
}
