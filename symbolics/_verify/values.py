"""Comparing one output by shape, dtype and value."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from .result import Check

SIXTEEN_BIT = (torch.bfloat16, torch.float16)  # the coarser first
_DEFAULTS = {torch.bfloat16: 5e-2, torch.float16: 1e-2, torch.float32: 2e-4, torch.float64: 1e-7}


def as_array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.double().numpy()


def working_dtype(dtype: torch.dtype, precision: torch.dtype | None) -> torch.dtype:
    """What the file computes a value of this dtype in."""
    if precision is not None and dtype == torch.float32:
        return precision
    return dtype


@dataclass(frozen=True)
class Tolerance:
    rtol: float | None = None
    atol: float | None = None
    precision: torch.dtype | None = None  # of 16 bits, where only one side computes in that

    def __post_init__(self) -> None:
        for name, given in (("rtol", self.rtol), ("atol", self.atol)):
            if given is not None and not (isinstance(given, numbers.Real) and 0 <= float(given) < math.inf):
                raise ValueError(f"{name} must be a finite number that is not negative, not {given!r}")

    @property
    def is_the_default(self) -> bool:
        return self.rtol is None and self.atol is None

    def step(self, dtype: torch.dtype) -> float:
        """Between neighbouring numbers, relative to their size."""
        if not dtype.is_floating_point:
            return 0.0
        return torch.finfo(working_dtype(dtype, self.precision)).eps

    def widened(self, outputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Those of the converted side, in the dtype that they had before."""
        return [each.float() if each.dtype == self.precision else each for each in outputs]

    def allowed(self, want: np.ndarray, dtype: torch.dtype, rounding: np.ndarray | float = 0.0) -> np.ndarray:
        """How far each element may be off. `rounding` is how far eager's own rounding can move it."""
        dtype = working_dtype(dtype, self.precision)
        default = _DEFAULTS.get(dtype, 0.0)
        size = np.abs(np.where(np.isfinite(want), want, 0.0))
        rtol = default if self.rtol is None else self.rtol
        relative = rtol * size
        if self.atol is not None:
            return relative + self.atol
        # Small outputs get a smaller atol, or anything would pass.
        if size.size:
            scale = math.sqrt((np.minimum(size, 1.0) ** 2).mean())
        else:
            scale = 0.0
        if dtype.is_floating_point:
            smallest = torch.finfo(dtype).tiny * torch.finfo(dtype).eps
        else:
            smallest = 0.0
        return relative + default * scale + 2 * smallest + rounding


def compare_form(number: int, name: str, want: torch.Tensor, got: torch.Tensor) -> Check | None:
    """A failed check if the shapes or dtypes differ."""
    for what, a, b in (("shape", list(want.shape), list(got.shape)), ("dtype", want.dtype, got.dtype)):
        if a != b:
            return Check(number, name, False, f"{what} {b}, but PyTorch gives {a}".replace("torch.", ""))
    return None


def compare_output(
    number: int,
    name: str,
    want: torch.Tensor,
    got: torch.Tensor,
    tolerance: Tolerance,
    rounding: np.ndarray | float = 0.0,
) -> Check:
    other_form = compare_form(number, name, want, got)
    if other_form is not None:
        return other_form
    a = as_array(want)
    b = as_array(got)
    equal = (want == got).numpy() | (np.isnan(a) & np.isnan(b))
    least_gap = 0.0 if want.is_floating_point() else 1.0  # distinct int64 values can be equal as floats
    with np.errstate(invalid="ignore"):
        gaps = np.where(equal, 0.0, np.maximum(np.abs(a - b), least_gap))
    if not np.isfinite(gaps).all():
        return Check(number, name, False, "NaN or infinity in other places than PyTorch", error=math.inf)
    wrong = int((gaps > tolerance.allowed(a, want.dtype, rounding)).sum())
    needed = float((gaps / (1 + np.abs(np.where(equal, 0.0, a)))).max(initial=0.0))
    if wrong:
        problem = f"{wrong} of {a.size} values differ"
    else:
        problem = ""
    return Check(number, name, not wrong, problem, error=float(gaps.max(initial=0.0)), tolerance=_rounded_up(needed))


def _rounded_up(number: float) -> float:
    """To two digits, so that the printed figure passes too."""
    if number == 0:
        return 0.0
    step = 10.0 ** (math.floor(math.log10(number)) - 1)
    return float(f"{(math.floor(number / step) + 1) * step:.2g}")
