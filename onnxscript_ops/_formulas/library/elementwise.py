"""Functions of one or two elements, which torch has no decomposition for."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ..._core.registry import DYNAMO, TORCHSCRIPT
from ..registry import formula
from .common import cast, in_floats


@formula("exp2", only=TORCHSCRIPT)
@in_floats
def exp2(self: Tensor) -> Tensor:
    return torch.pow(torch.full_like(self, 2), self)


@formula("expm1", only=TORCHSCRIPT)
@in_floats
def expm1(self: Tensor) -> Tensor:
    """Near zero, dividing by the logarithm undoes the rounding of the exponential."""
    power = self.exp()
    near_zero = torch.where(power == 1, self, (power - 1) * self / power.log())
    return torch.where(self.abs() < 1, near_zero, power - 1)


@formula("trunc", only=TORCHSCRIPT)
def trunc(self: Tensor) -> Tensor:
    if self.is_floating_point():
        return torch.where(self < 0, self.ceil(), self.floor())
    return self.clone()


@formula("signbit", only=TORCHSCRIPT)
def signbit(self: Tensor) -> Tensor:
    """Also of -0. ONNX cannot see the sign of a NaN."""
    if self.is_floating_point():
        return (self < 0) | (self.reciprocal() < 0)
    return self.long() < 0


def _angle_fault(self: Tensor) -> str | None:
    is_whole = not self.is_floating_point() and not self.is_complex()
    return "stock computes in the dtype of the operand" if is_whole else None


@formula("angle", only=TORCHSCRIPT)
@formula("angle", fault=_angle_fault, only=DYNAMO)
@in_floats
def angle(self: Tensor) -> Tensor:
    """Of a real number."""
    turned = (self < 0).to(self.dtype) * math.pi
    return torch.where(self != self, self, turned)


@formula("copysign")
@in_floats
def copysign(self: Tensor, other: Tensor | float) -> Tensor:
    if not isinstance(other, Tensor):
        return self.abs() * math.copysign(1, other)
    return torch.where(signbit(other), -self.abs(), self.abs())


@formula("hypot")
@in_floats
def hypot(self: Tensor, other: Tensor) -> Tensor:
    """The squares themselves may overflow."""
    larger = torch.maximum(self.abs(), other.abs())
    smaller = torch.minimum(self.abs(), other.abs())
    ratio = smaller / torch.where(larger == 0, torch.ones_like(larger), larger)
    length = larger * (1 + ratio * ratio).sqrt()
    return length.masked_fill((self.abs() == math.inf) | (other.abs() == math.inf), math.inf)


@formula("fmax")
def fmax(self: Tensor, other: Tensor) -> Tensor:
    first, second = _promoted(self, other)
    return torch.where((first > second) | (second != second), first, second)


@formula("fmin")
def fmin(self: Tensor, other: Tensor) -> Tensor:
    first, second = _promoted(self, other)
    return torch.where((first < second) | (second != second), first, second)


def _promoted(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    dtype = torch.result_type(first, second)
    return cast(first, dtype), cast(second, dtype)
