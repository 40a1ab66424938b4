"""The inverse real Fourier transform. On dynamo, a complex tensor arrives with a last axis for its two parts."""

from __future__ import annotations

import torch

from .._core.builder import Builder, work_dtype
from .._core.registry import DYNAMO, lowers
from .._core.value import Int, Value

_BY_ROOT, _BY_COUNT = 1, 2  # aten's codes for a normalization


def _fault(b: Builder, self: Value, last_dim_size: Int) -> str | None:
    is_fixed = self.is_static and not isinstance(last_dim_size, Value)
    return None if is_fixed and not b.export.settings.runtime else "stock's one-sided inverse fails on dynamic sizes"


@lowers("_fft_c2r", fault=_fault, only=DYNAMO, takes_complex=True)
def inverse_real_transform(b: Builder, self: Value, dim: list[int], normalization: int, last_dim_size: Int) -> Value:
    work, count = work_dtype(self.dtype), last_dim_size
    y = b.unsqueeze(b.cast(self, work), [0])  # DFT takes the first axis for a batch
    for axis in dim[:-1]:
        y, count = b.inverse_dft(y, axis + 1), count * b.size(self, axis)

    # The upper half of the spectrum is the conjugate of the lower, mirrored.
    places = b.arange(last_dim_size)
    is_upper = b.unsqueeze(places * 2 > last_dim_size, list(range(1, b.rank(self) - dim[-1])))
    y = b.gather(y, b.minimum(places, last_dim_size - places), dim[-1] + 1)
    y = b.inverse_dft(y * b.where(is_upper, b.const([1, -1], work), 1), dim[-1] + 1)
    y = b.squeeze(b.gather(y, 0, b.rank(self)), [0])
    if normalization != _BY_COUNT:
        y = y * (b.sqrt(b.cast(count, work)) if normalization == _BY_ROOT else b.cast(count, work))
    return b.cast(y, self.dtype or torch.float32)
