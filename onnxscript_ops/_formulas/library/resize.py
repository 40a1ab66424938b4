"""`interpolate` with mode="nearest-exact". On a tie, torch's own formula picks another pixel than its kernel."""

from __future__ import annotations

import torch
from torch import Tensor

from ..._core.registry import TORCHSCRIPT
from ..registry import formula
from .common import places_up_to


@formula(*(f"_upsample_nearest_exact{axes}d.vec" for axes in (1, 2, 3)), only=TORCHSCRIPT)
def nearest_exact(input: Tensor, output_size: list[int] | None, scale_factors: list[float] | None) -> Tensor:
    work = torch.promote_types(input.dtype, torch.float32)
    for position, axis in enumerate(range(2, input.dim())):
        size = _as_tensor(input.size(axis))
        if output_size is not None:
            count = _as_tensor(output_size[position])
            step = size.to(work) / count.to(work)
        else:
            assert scale_factors is not None
            count = (size.double() * scale_factors[position]).long()
            step = torch.full((), 1 / scale_factors[position], dtype=work)
        centres = (places_up_to(count, input.device).to(work) + 0.5) * step - 0.5
        input = input.index_select(axis, torch.minimum((centres + 0.5).long(), size - 1))
    return input


def _as_tensor(size: int | Tensor) -> Tensor:
    if isinstance(size, Tensor):
        return size
    return torch.full((), size)
