"""The torch functions that give Python a truth value, each written as questions on tensors and sizes."""

from __future__ import annotations

from collections.abc import Callable

import torch

Ask = Callable[[object], bool]  # takes a tensor of one element, or a comparison of sizes


def _is_nonzero(ask: Ask, input: torch.Tensor) -> bool:
    return ask(input)


def _equal(ask: Ask, input: torch.Tensor, other: torch.Tensor) -> bool:
    if input.dim() != other.dim():
        return False
    has_same_shape = all(ask(size == other_size) for size, other_size in zip(input.shape, other.shape))
    return has_same_shape and ask((input == other).all())


def _allclose(ask: Ask, input: torch.Tensor, other: torch.Tensor, *args: float, **kwargs: float) -> bool:
    return ask(torch.isclose(input, other, *args, **kwargs).all())  # type: ignore[arg-type]


def _contains(ask: Ask, input: torch.Tensor, element: torch.Tensor | float) -> bool:
    return ask((input == element).any())


TRUTHS: dict[object, Callable[..., bool]] = {
    torch.Tensor.__bool__: _is_nonzero,
    torch.Tensor.is_nonzero: _is_nonzero,
    torch.is_nonzero: _is_nonzero,
    torch.Tensor.equal: _equal,
    torch.equal: _equal,
    torch.Tensor.allclose: _allclose,
    torch.allclose: _allclose,
    torch.Tensor.__contains__: _contains,
}
