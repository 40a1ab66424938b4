"""How far rounding alone can move eager's outputs, measured by running it again with other rounding errors."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from onnxscript_ops._interface import aten

from .modes import dispatching_to
from .values import SIXTEEN_BIT, as_array, working_dtype

# Two runtimes add in different orders, approximate functions differently, and may skip 16-bit roundings.
_ADDS_UP = re.compile(
    r"(add|badd)?(b?mm|mv)|dot|_?convolution|(nan)?(sum|mean)|cumsum|(var|std)(_mean)?"
    r"|.*(norm|softmax|attention|avg_pool|upsample|grid_sampler|rnn|fft|cdist).*"
)
_APPROXIMATES = re.compile(r"exp(m1|2)?|log(1p|2|10)?|a?(sin|cos|tan)h?|sigmoid|erfc?|gelu|silu|softplus|r?sqrt|pow")
_ARITHMETIC = re.compile(r"r?(add|sub|mul|div)")
# How many typical errors an element may be off by. Long float32 sums gather more than one disturbance shows.
_MARGIN, _MARGIN_16_BIT, _OWN_MARGIN = 32, 6, 4


class OtherRounding:
    """One eager run, inside `mode`. With a `precision`, float32 is rounded as coarsely as that."""

    def __init__(self, seed: int, precision: torch.dtype | None) -> None:
        self._generator = np.random.default_rng(seed)
        self._precision = precision
        self.mode = dispatching_to(self._call)

    def _call(self, operator: Callable[..., Any], args: tuple, kwargs: dict[str, object]) -> object:
        """Run an operator with the small errors that another implementation of it could make."""
        schema = aten.schema_of(operator)
        if schema.is_mutable or "normal" in schema.name:
            return operator(*args, **kwargs)
        name = schema.name.removeprefix("aten::")
        if _ADDS_UP.fullmatch(name):
            args = tuple(map(self._disturbed, args))
        result = operator(*args, **kwargs)
        is_arithmetic = _ARITHMETIC.fullmatch(name) and not kwargs.get("rounding_mode")
        if _APPROXIMATES.fullmatch(name) or (is_arithmetic and self._has_16_bits(result)):
            return self._disturbed(result)
        return result

    def _has_16_bits(self, x: object) -> bool:
        return isinstance(x, torch.Tensor) and working_dtype(x.dtype, self._precision) in SIXTEEN_BIT

    def _disturbed(self, x: object) -> object:
        if not isinstance(x, torch.Tensor) or not x.is_floating_point() or x.layout != torch.strided:
            return x
        errors = torch.from_numpy(np.asarray(self._generator.standard_normal(tuple(x.shape))))
        step = torch.finfo(working_dtype(x.dtype, self._precision)).eps
        exact = x.double() * (1 + errors.to(x.device) * (step / 2))
        return torch.empty_like(x).copy_(exact)


def allowance(
    want: torch.Tensor, others: Sequence[torch.Tensor], nudged: Sequence[torch.Tensor], precision: torch.dtype | None
) -> np.ndarray:
    """For each element. `others` are results under other rounding, and `nudged` those under slightly other noise."""
    moved = _largest_moves(want, others)
    # An element that jumped says nothing about the others.
    if moved.size and want.is_floating_point():
        typical = np.quantile(moved, 0.75)
    else:
        typical = 0.0
    if working_dtype(want.dtype, precision) in SIXTEEN_BIT:
        margin = _MARGIN_16_BIT
    else:
        margin = _MARGIN
    return margin * typical + _OWN_MARGIN * moved + 2 * _largest_moves(want, nudged)


def _largest_moves(want: torch.Tensor, results: Sequence[torch.Tensor]) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        moves = [np.abs(as_array(other) - as_array(want)) for other in results if other.shape == want.shape]
    return np.nan_to_num(np.max([np.zeros(want.shape), *moves], axis=0), nan=0.0, posinf=0.0)


def allowance_by_size(want: torch.Tensor, precision: torch.dtype | None) -> float:
    """Where nothing can be run again. Rounding errors follow the typical element, also where one is near zero."""
    if not want.is_floating_point() or not want.numel():
        return 0.0
    dtype = working_dtype(want.dtype, precision)
    steps = 8 if dtype in SIXTEEN_BIT else 256
    typical = float(want.double().abs().nan_to_num(posinf=0.0).median())
    return typical * torch.finfo(dtype).eps * steps
