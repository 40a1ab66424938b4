"""The casts that autocast makes inside an operator, where neither exporter records them.

On a GPU, `x.square()` calls `pow`, for which autocast makes float32 of a float16 `x`. The graph then has one node that
takes float16 and gives float32. Its translation stays in float16, and overflows.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

import torch

from .value import HALF_TYPES

_OWN_CHOICES = ("dtype", "out_dtype", "half_to_float")


def has_cast_its_inputs(inputs: Collection[torch.dtype | None], result: torch.dtype | None) -> bool:
    """By the dtypes of an operator's tensors, where no argument has chosen that of the result."""
    floats = {each for each in inputs if each is not None and each.is_floating_point}
    if result == torch.float32:
        return bool(floats) and floats.issubset(HALF_TYPES)
    return result in HALF_TYPES and floats == {torch.float32}


def chooses_a_dtype(arguments: Mapping[str, object]) -> bool:
    return any(arguments.get(name) is not None for name in _OWN_CHOICES)
