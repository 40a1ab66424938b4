"""What Python computes exactly for an `int`, written for a tensor that holds a dynamic size."""

from __future__ import annotations

import torch

_BITS = 63  # of an int64, without its sign


def bit_length(number: torch.Tensor) -> torch.Tensor:
    powers = torch.tensor([2**each for each in range(_BITS)], device=number.device)
    return (number.abs() >= powers).sum()


def logarithm(base: int, number: torch.Tensor) -> torch.Tensor:
    """ONNX has only the natural one. A quotient of two of those makes 2.9999999999999996 of `log10(1000)`."""
    nearly = number.log2() if base == 2 else number.log10()
    whole = nearly.round()
    is_a_power = base**whole == number
    return torch.where(is_a_power, whole, nearly)
