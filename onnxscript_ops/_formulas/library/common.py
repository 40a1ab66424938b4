"""What formulas share: the dtype to compute in, ranges and polynomials."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable

import torch

_Function = Callable[..., torch.Tensor]
NO_REDUCTION, MEAN = 0, 1  # aten's codes for a loss's `reduction`


def in_floats(function: _Function) -> _Function:
    """Gives it tensors of one dtype, float32 or wider, and casts the result to the dtype that PyTorch would give."""

    @functools.wraps(function)
    def promoted(*args: object, **kwargs: object) -> torch.Tensor:
        arguments = inspect.signature(function).bind(*args, **kwargs).arguments
        tensors = {name: each for name, each in arguments.items() if isinstance(each, torch.Tensor)}
        first, *_, last = *tensors.values(), *tensors.values()
        dtype = torch.result_type(first, last)
        if not dtype.is_floating_point:
            dtype = torch.get_default_dtype()
        work = torch.promote_types(dtype, torch.float32)
        widened = {name: cast(each, work) for name, each in tensors.items()}
        return cast(function(**{**arguments, **widened}), dtype)

    return promoted


def cast(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """`to` would leave a Cast in the file even where the dtype stays."""
    if x.dtype == dtype:
        return x
    return x.to(dtype)


def places_up_to(count: int | torch.Tensor, device: torch.device | None) -> torch.Tensor:
    """Without the dtype, the TorchScript exporter makes floats of some counts."""
    return torch.arange(count, dtype=torch.int64, device=device)  # type: ignore[arg-type]


def polynomial(x: torch.Tensor, coefficients: list[float]) -> torch.Tensor:
    """The constant term comes first."""
    total = torch.full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def as_a_tensor(number: float, beside: torch.Tensor) -> torch.Tensor:
    """In the dtype that the two are computed in."""
    literal = {torch.SymInt: 1, torch.SymFloat: 1.0}.get(type(number), number)
    dtype = torch.result_type(beside, literal)
    return torch.scalar_tensor(number, dtype=dtype, device=beside.device)
