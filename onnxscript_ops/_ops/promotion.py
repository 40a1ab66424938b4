"""The dtypes that an operator takes, computes in and gives."""

from __future__ import annotations

import torch

from .._core.builder import Builder
from .._core.value import Operand, Value


def result_dtype(b: Builder, *operands: Operand, is_float: bool = False) -> torch.dtype:
    """As the exporter expects it, or else by PyTorch's rules. `is_float` is for operators that promote integers."""
    if b.results[0].dtype is not None:
        return b.results[0].dtype
    first, second = (_stand_in(b, each) for each in (operands[0], operands[-1]))
    dtype = torch.result_type(first, second)
    if dtype.is_floating_point or not is_float:
        return dtype
    return torch.get_default_dtype()


def _stand_in(b: Builder, x: Operand) -> torch.Tensor | float:
    """TorchScript passes Python's numbers as constants of rank 0."""
    if not isinstance(x, Value):
        return x
    number = b.known_number(x)
    if number is not None:
        return number
    shape = () if x.rank == 0 else (0,)
    return torch.empty(shape, dtype=known_dtype(b, x), device="cpu")


def known_dtype(b: Builder, x: Value | None) -> torch.dtype:
    if x is None or x.dtype is None:
        raise b.refuse("the exporter has lost the dtype of its input", "Cast the input with .to(dtype) first")
    return x.dtype


def comparable(dtype: torch.dtype) -> torch.dtype:
    """One that holds every value of `dtype`, and that every runtime compares, selects and sorts."""
    least = torch.float32 if dtype.is_floating_point else torch.int64
    return torch.promote_types(dtype, least)


def accumulator(b: Builder, dtype: torch.dtype) -> torch.dtype:
    return b.widest_float if dtype.is_floating_point else torch.int64
