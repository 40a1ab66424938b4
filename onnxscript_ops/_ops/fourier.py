"""Fourier transforms, and windows. A complex tensor has a last axis for its two parts."""

from __future__ import annotations

import math
from typing import Any

import torch

from .._core.builder import Builder, work_dtype
from .._core.registry import DYNAMO, TORCHSCRIPT, always, lowers
from .._core.value import Int, Operand, Value
from .axes import constant_flag

_DFT_FROM = 17
_BY_ROOT, _BY_COUNT = 1, 2  # aten's codes for a normalization


def _fault(b: Builder, self: Value, last_dim_size: Int) -> str | None:
    is_fixed = self.is_static and not isinstance(last_dim_size, Value)
    if is_fixed and not b.export.settings.runtime:
        return None
    return "stock's one-sided inverse fails on dynamic sizes"


@lowers("_fft_c2r", fault=_fault, only=DYNAMO, takes_complex=True)
def inverse_real_transform(b: Builder, self: Value, dim: list[int], normalization: int, last_dim_size: Int) -> Value:
    work = work_dtype(self.dtype)
    count = last_dim_size
    y = b.unsqueeze(b.cast(self, work), [0])  # DFT takes the first axis for a batch
    for axis in dim[:-1]:
        y = b.dft(y, axis + 1, is_inverse=True)
        count = count * b.size(self, axis)

    # The upper half of the spectrum is the conjugate of the lower, mirrored.
    places = b.arange(last_dim_size)
    is_upper = b.unsqueeze(places * 2 > last_dim_size, list(range(1, b.rank(self) - dim[-1])))
    y = b.gather(y, b.minimum(places, last_dim_size - places), dim[-1] + 1)
    y = b.dft(y * b.where(is_upper, b.const([1, -1], work), 1), dim[-1] + 1, is_inverse=True)
    y = b.squeeze(b.gather(y, 0, b.rank(self)), [0])
    if normalization == _BY_ROOT:
        y = y * b.sqrt(b.cast(count, work))
    elif normalization != _BY_COUNT:
        y = y * b.cast(count, work)
    return b.cast(y, self.dtype or torch.float32)


_HAMMING = 0.54, 0.46


@lowers(
    *(f"hamming_window{overload}" for overload in ("", ".periodic", ".periodic_alpha", ".periodic_alpha_beta")),
    fault=always("ONNX's HammingWindow has other coefficients"),
)
def hamming_window(
    b: Builder,
    window_length: Int,
    dtype: torch.dtype | None,
    periodic: Any = True,
    alpha: Operand = _HAMMING[0],
    beta: Operand = _HAMMING[1],
) -> Value:
    dtype = dtype or torch.get_default_dtype()
    work = work_dtype(dtype)
    shortfall = 0 if constant_flag(b, periodic, "periodic") else 1
    steps = b.maximum(window_length - shortfall, 1)
    # Cos has no float64 kernel.
    cosine = b.op("Sin", b.cast(b.arange(window_length), work) * (2 * math.pi) / b.cast(steps, work) + math.pi / 2)
    window = b.cast(alpha, work) - cosine * b.cast_operand(beta, work)
    return b.cast(b.where(b.cast(window_length, torch.int64) > 1, window, 1.0), dtype)


def _hann_fault(b: Builder, window_length: Int, dtype: torch.dtype | None) -> str | None:
    if isinstance(window_length, Value) or window_length == 1:
        return "stock is wrong for a length of 1"
    return None if dtype in (None, torch.float32) else "stock ignores the dtype"


@lowers("hann_window", "hann_window.periodic", fault=_hann_fault, only=TORCHSCRIPT)
def hann_window(b: Builder, window_length: Int, dtype: torch.dtype | None, periodic: Any = True) -> Value:
    return hamming_window(b, window_length, dtype, periodic, alpha=0.5, beta=0.5)


@lowers("symbolics::dft", only=TORCHSCRIPT)
def transform(b: Builder, self: Value, dim: int) -> Value:
    if b.opset < _DFT_FROM:
        raise b.refuse(f"ONNX has no Fourier transform before opset {_DFT_FROM}", f"Pass opset_version={_DFT_FROM}")
    batched = b.unsqueeze(b.cast(self, work_dtype(self.dtype)), [0])  # DFT takes the first axis for a batch
    return b.cast_like(b.squeeze(b.dft(batched, dim + 1), [0]), self)
