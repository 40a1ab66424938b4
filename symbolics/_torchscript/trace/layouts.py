"""Python reading where a tensor lies in memory. The tracer takes those numbers for constants."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from onnxscript_ops._interface import is_the_users

from .. import private_torch
from . import callers


def strides_as_products(tensor: torch.Tensor) -> dict[int, torch.Tensor]:
    """By their axes, those strides that step over all of the faster axes, as traced numbers."""
    strides = tensor.stride()
    fastest_first = sorted(range(tensor.dim()), key=lambda axis: (strides[axis], -axis))
    products: dict[int, torch.Tensor] = {}
    product: Any = 1
    for faster, axis in zip(fastest_first, fastest_first[1:]):
        product = product * tensor.size(faster)
        with private_torch.not_tracing():
            if int(product) == strides[axis]:
                products[axis] = product
    return products


def is_read_as_a_constant(function: object, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether the model's own call gives it a number that may follow a dynamic size, and that cannot be linked."""
    name = getattr(getattr(function, "__self__", function), "__name__", "")  # a property is called by its `__get__`
    if name not in ("nbytes", "storage_offset", "stride") or not is_the_users(callers.caller().f_code.co_filename):
        return False
    tensor, *dims = *args, *kwargs.values()
    if name == "nbytes":
        return True
    if name == "storage_offset":
        return bool(tensor.storage_offset())
    linked = strides_as_products(tensor)
    axes = [dim % tensor.dim() for dim in dims if dim is not None] or range(tensor.dim())
    return any(tensor.stride(axis) > 1 and axis not in linked for axis in axes)
