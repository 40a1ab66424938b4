"""How far rounding alone can move eager's outputs, measured by running it again with other rounding errors."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from onnxscript_ops._interface import aten

from .values import as_array

# Two runtimes add in different orders, approximate functions differently, and may skip 16-bit roundings.
_ADDS_UP = re.compile(
    r"(add|badd)?(b?mm|mv)|dot|_?convolution|(nan)?(sum|mean)|cumsum|(var|std)(_mean)?|.*(norm|softmax|attention|avg_pool|upsample|grid_sampler|rnn|fft|cdist).*"
)
_APPROXIMATES = re.compile(r"exp(m1|2)?|log(1p|2|10)?|a?(sin|cos|tan)h?|sigmoid|erfc?|gelu|silu|softplus|r?sqrt|pow")
_ARITHMETIC = re.compile(r"r?(add|sub|mul|div)")
_SIXTEEN_BIT = (torch.float16, torch.bfloat16)
# How many typical errors an element may be off by. Long float32 sums gather more than one disturbance shows.
_MARGIN, _MARGIN_16_BIT, _OWN_MARGIN = 32, 6, 4


def other_rounding(seed: int) -> Any:
    """A context manager."""
    return _mode()(np.random.default_rng(seed))


@functools.cache
def _mode() -> Any:
    class OtherRounding(aten.dispatch_mode()):  # type: ignore[misc]
        def __init__(self, generator: np.random.Generator) -> None:
            super().__init__()
            self._generator = generator

        def _disturbed(self, x: Any, dtypes: Sequence[torch.dtype] | None = None) -> Any:
            if not isinstance(x, torch.Tensor) or not x.is_floating_point() or x.dtype not in (dtypes or [x.dtype]):
                return x
            errors = torch.from_numpy(np.asarray(self._generator.standard_normal(tuple(x.shape))))
            exact = x.double() * (1 + errors.to(x.device) * (torch.finfo(x.dtype).eps / 2))
            return torch.empty_like(x).copy_(exact)

        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            schema, kwargs = aten.schema_of(func), kwargs or {}
            name = "" if schema.is_mutable or "normal" in schema.name else schema.name.removeprefix("aten::")
            if _ADDS_UP.fullmatch(name):
                args = [self._disturbed(each) for each in args]
            result = func(*args, **kwargs)
            if _ARITHMETIC.fullmatch(name) and not kwargs.get("rounding_mode"):
                return self._disturbed(result, _SIXTEEN_BIT)
            return self._disturbed(result) if _APPROXIMATES.fullmatch(name) else result

    return OtherRounding


def allowance(want: torch.Tensor, others: Sequence[torch.Tensor], nudged: Sequence[torch.Tensor]) -> np.ndarray:
    """For each element. `others` are results under other rounding, and `nudged` those under slightly other noise."""

    def moves(results: Sequence[torch.Tensor]) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            each = [np.abs(as_array(other) - as_array(want)) for other in results if other.shape == want.shape]
        return np.nan_to_num(np.max([np.zeros(want.shape), *each], axis=0), nan=0.0, posinf=0.0)

    moved = moves(others)
    # An element that jumped says nothing about the others.
    typical = np.quantile(moved, 0.75) if moved.size and want.is_floating_point() else 0.0
    margin = _MARGIN_16_BIT if want.dtype in _SIXTEEN_BIT else _MARGIN
    return margin * typical + _OWN_MARGIN * moved + 2 * moves(nudged)
