"""The dtype of an elementwise result."""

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
    return dtype if dtype.is_floating_point or not is_float else torch.get_default_dtype()


def _stand_in(b: Builder, x: Operand) -> torch.Tensor | float:
    """TorchScript passes Python's numbers as constants of rank 0."""
    if not isinstance(x, Value):
        return x
    if (number := b.known_number(x)) is not None:
        return number
    if x.dtype is None:
        raise b.refuse("the exporter has lost the dtype of its input", "Cast the input with .to(dtype) first")
    return torch.empty(() if x.rank == 0 else (0,), dtype=x.dtype, device="cpu")
