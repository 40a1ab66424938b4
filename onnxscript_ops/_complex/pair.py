"""A complex tensor as its two parts, and arithmetic on those."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Union

import torch
from torch import Tensor


@dataclass(frozen=True)
class Pair:
    """The parts have one shape and one dtype."""

    real: Tensor
    imag: Tensor

    def each(self, function: Callable[[Tensor], Tensor]) -> Pair:
        return Pair(function(self.real), function(self.imag))

    def conjugate(self) -> Pair:
        return Pair(self.real.clone(), -self.imag)

    def squared_length(self) -> Tensor:
        return self.real * self.real + self.imag * self.imag


Operand = Union[Pair, Tensor, complex]


def of_parts(real: Tensor, imag: Tensor) -> Pair:
    """New tensors, which can be written to."""
    dtype = torch.result_type(real, imag)
    if not dtype.is_floating_point:
        dtype = torch.get_default_dtype()
    real = real.to(dtype)
    imag = imag.to(dtype)
    # A sum with 0 would broadcast too, but lose the sign of a zero, which decides a phase.
    return Pair(real * torch.ones_like(imag), imag * torch.ones_like(real))


def as_pair(x: Pair | Tensor) -> Pair:
    if isinstance(x, Pair):
        return x
    if x.is_floating_point():
        real = x
    else:
        real = x.to(torch.get_default_dtype())
    return Pair(real, torch.zeros_like(real))


def parts(x: Operand) -> tuple[Any, Any]:
    """A Python number's parts stay numbers."""
    own = as_pair(x) if isinstance(x, Tensor) else x
    return own.real, own.imag


def polar(length: Tensor, angle: Tensor) -> Pair:
    return Pair(length * angle.cos(), length * angle.sin())


def product(multiply: Callable[..., Tensor], operands: Sequence[Operand]) -> Pair:
    """Of a function that is linear in each operand, such as `mul`, `matmul` or `einsum`."""
    choices = [list(enumerate(parts(each))) if isinstance(each, (Pair, complex)) else [(0, each)] for each in operands]
    sums: dict[int, Tensor] = {}
    for chosen in itertools.product(*choices):
        power_of_i = sum(power for power, _ in chosen)
        term = multiply(*(part for _, part in chosen))
        signed = -term if power_of_i % 4 > 1 else term
        part = power_of_i % 2
        sums[part] = sums[part] + signed if part in sums else signed
    return Pair(sums[0], sums[1])


def reciprocal(z: Pair) -> Pair:
    scale = z.squared_length()
    return Pair(z.real / scale, -z.imag / scale)
