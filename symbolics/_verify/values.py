"""Comparing one output by shape, dtype and value."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch

from .result import Check

_DEFAULTS = {torch.bfloat16: 5e-2, torch.float16: 1e-2, torch.float32: 2e-4, torch.float64: 1e-7}


def as_array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.double().numpy()


@dataclass(frozen=True)
class Tolerance:
    rtol: float | None
    atol: float | None

    def allowed(self, want: np.ndarray, dtype: torch.dtype, rounding: np.ndarray | float = 0.0) -> np.ndarray:
        """How far each element may be off. `rounding` is how far eager's own rounding can move it."""
        default, size = _DEFAULTS.get(dtype, 0.0), np.abs(np.where(np.isfinite(want), want, 0.0))
        relative = (default if self.rtol is None else self.rtol) * size
        if self.atol is not None:
            return relative + self.atol
        # Small outputs get a smaller atol, or anything would pass.
        scale = math.sqrt((np.minimum(size, 1.0) ** 2).mean()) if size.size else 0.0
        step = torch.finfo(dtype).tiny * torch.finfo(dtype).eps if dtype.is_floating_point else 0.0
        return relative + default * scale + 2 * step + rounding


def compare_form(number: int, name: str, want: torch.Tensor, got: torch.Tensor) -> Check | None:
    """A failed check if the shapes or dtypes differ."""
    for what, a, b in (("shape", list(want.shape), list(got.shape)), ("dtype", want.dtype, got.dtype)):
        if a != b:
            return Check(number, name, False, f"{what} {b}, but PyTorch gives {a}".replace("torch.", ""))
    return None


def compare_values(
    number: int,
    name: str,
    want: torch.Tensor,
    got: torch.Tensor,
    tolerance: Tolerance,
    rounding: np.ndarray | float = 0.0,
) -> Check:
    a, b = as_array(want), as_array(got)
    equal = (want == got).numpy() | (np.isnan(a) & np.isnan(b))
    with np.errstate(invalid="ignore"):
        # Distinct int64 values can be equal as floats.
        gaps = np.where(equal, 0.0, np.maximum(np.abs(a - b), 0.0 if want.is_floating_point() else 1.0))
    if not np.isfinite(gaps).all():
        return Check(number, name, False, "NaN or infinity in other places than PyTorch", error=math.inf)
    wrong = int((gaps > tolerance.allowed(a, want.dtype, rounding)).sum())
    needed = float((gaps / (1 + np.abs(np.where(equal, 0.0, a)))).max(initial=0.0))
    problem = f"{wrong} of {a.size} values differ" if wrong else ""
    return Check(number, name, not wrong, problem, error=float(gaps.max(initial=0.0)), tolerance=_rounded_up(needed))


def _rounded_up(number: float) -> float:
    """To two digits, so that the printed figure passes too."""
    if number == 0:
        return 0.0
    step = 10.0 ** (math.floor(math.log10(number)) - 1)
    return float(f"{(math.floor(number / step) + 1) * step:.2g}")
