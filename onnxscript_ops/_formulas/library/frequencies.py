"""The frequency of each bin of a Fourier transform."""

from __future__ import annotations

import torch
from torch import Tensor

from ..registry import formula, formula_for_calls


@formula("fft_fftfreq.default")
@formula_for_calls(torch.fft.fftfreq)
def fftfreq(n: int, d: float = 1.0, dtype: torch.dtype | None = None, device: torch.device | None = None) -> Tensor:
    bins = torch.arange(n, device=device)
    signed = torch.where(bins * 2 < n, bins, bins - n)
    return _per_unit(signed, n, d, dtype)


@formula("fft_rfftfreq.default")
@formula_for_calls(torch.fft.rfftfreq)
def rfftfreq(n: int, d: float = 1.0, dtype: torch.dtype | None = None, device: torch.device | None = None) -> Tensor:
    return _per_unit(torch.arange(n // 2 + 1, device=device), n, d, dtype)


def _per_unit(bins: Tensor, count: int, spacing: float, dtype: torch.dtype | None) -> Tensor:
    dtype = dtype or torch.get_default_dtype()
    work = torch.promote_types(dtype, torch.float32)
    return (bins.to(work) / count / spacing).to(dtype)
