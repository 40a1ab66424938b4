"""Resizing by gathering pixels, for what the exporters cannot give to Resize.

That is a `scale_factor` that follows the input, with which DINO resizes its table of positions, and on TorchScript
mode="nearest-exact". On a tie, torch's own formula for that mode picks another pixel than its kernel.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..._core.errors import UnsupportedError
from ..._core.registry import TORCHSCRIPT
from ..._ops.short_axes import SMALL_IMAGE
from ..registry import formula
from ..sized_operators import per_axis
from .common import cast, places_up_to

_LINEAR = ("linear", "bilinear", "trilinear")
_CUBIC = -0.75  # PyTorch's coefficient


@formula(*(f"_upsample_nearest_exact{axes}d.vec" for axes in (1, 2, 3)), only=TORCHSCRIPT)
def nearest_exact(input: Tensor, output_size: list[int] | None, scale_factors: list[float] | None) -> Tensor:
    work = torch.promote_types(input.dtype, torch.float32)
    for position, axis in enumerate(range(2, input.dim())):
        size = _as_tensor(input.size(axis), torch.int64)
        if output_size is not None:
            count = _as_tensor(output_size[position], torch.int64)
            step = size.to(work) / count.to(work)
        else:
            assert scale_factors is not None
            count = (size.double() * scale_factors[position]).long()
            step = torch.full((), 1 / scale_factors[position], dtype=work)
        input = _along(input, axis, count, step, "nearest-exact")
    return input


def by_changing_factors(
    input: Tensor,
    scale_factor: Any,
    size: None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """`interpolate`. A factor that is not recomputed also places the pixels, so the new size does not suffice."""
    sizes = input.shape[2:]
    factors = per_axis(len(sizes), scale_factor)
    counts = [math.floor(own * factor) for own, factor in zip(sizes, factors)]
    if recompute_scale_factor or align_corners or mode == "area":
        return functional.interpolate(input, counts, mode=mode, align_corners=align_corners, antialias=antialias)
    blends = not mode.startswith("nearest")
    if antialias or (blends and not input.is_floating_point()):
        raise UnsupportedError(
            "interpolate cannot be exported: its scale comes from a dynamic size, and it antialiases or blends bytes. "
            "Pass size=, or recompute_scale_factor=True."
        )
    work = torch.promote_types(input.dtype, torch.float32)
    is_a_small_image = _as_tensor(sum(counts), torch.int64) <= SMALL_IMAGE
    resized = cast(input, work) if blends else input
    for axis, (own, count, factor) in enumerate(zip(sizes, counts, factors), 2):
        step = _as_tensor(1 / factor, torch.float64).to(work)
        # Some of PyTorch's kernels ignore the factor for an axis that keeps its size, or doubles.
        if mode in _LINEAR:
            step = _with_a_whole_factor(1, step, own, count)
        elif mode == "nearest" and len(sizes) == 2:
            whole_step = _with_a_whole_factor(2, _with_a_whole_factor(1, step, own, count), own, count)
            step = torch.where(is_a_small_image, whole_step, step)
        resized = _along(resized, axis, count, step, mode)
    return cast(resized, input.dtype)


def _with_a_whole_factor(factor: int, step: Tensor, size: int, count: int) -> Tensor:
    excess = _as_tensor(count - factor * size, torch.int64)
    return step.masked_fill(excess == 0, 1 / factor)


def _along(x: Tensor, axis: int, count: int | Tensor, step: Tensor, mode: str) -> Tensor:
    """Resize one axis to `count` pixels, which lie `step` apart in `x`."""
    last = _as_tensor(x.size(axis), torch.int64) - 1

    def pixels_at(places: Tensor) -> Tensor:
        return x.index_select(axis, torch.minimum(places.long(), last))

    places = places_up_to(count, x.device).to(step.dtype)
    if mode == "nearest":
        return pixels_at(places * step)
    centres = (places + 0.5) * step - 0.5
    if mode == "nearest-exact":
        return pixels_at(centres + 0.5)
    before = centres.floor()
    beyond = (centres - before).reshape(-1, *[1] * (x.dim() - 1 - axis))
    weights = {0: 1 - beyond, 1: beyond} if mode in _LINEAR else _cubic_weights(beyond)
    first, *others = [pixels_at((before + offset).relu()) * weight for offset, weight in weights.items()]
    return sum(others, first)


def _cubic_weights(beyond: Tensor) -> dict[int, Tensor]:
    """For a point that lies so far beyond a pixel, those of its neighbours, by their offsets from that pixel."""

    def near(distance: Tensor) -> Tensor:
        return (distance * (_CUBIC + 2) - (_CUBIC + 3)) * distance * distance + 1

    def far(distance: Tensor) -> Tensor:
        return (((distance - 5) * distance + 8) * distance - 4) * _CUBIC

    return {-1: far(beyond + 1), 0: near(beyond), 1: near(1 - beyond), 2: far(2 - beyond)}


def _as_tensor(number: float | Tensor, dtype: torch.dtype) -> Tensor:
    if isinstance(number, Tensor):
        return number
    return torch.scalar_tensor(number, dtype=dtype)
