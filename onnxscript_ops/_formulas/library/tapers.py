"""The windows of signal processing, for a length that changes with the input."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ..registry import formula, formula_for_calls

_Shape = Callable[[Tensor], Tensor]  # takes the places in the window, from 0 to 1


def _cosines(*weights: float) -> _Shape:
    def shape(places: Tensor) -> Tensor:
        terms = [weight * torch.cos(places * (2 * math.pi * order)) for order, weight in enumerate(weights)]
        return sum(terms[1:], terms[0])

    return shape


_SHAPES: dict[str, _Shape] = {
    "hann_window": _cosines(0.5, -0.5),
    "hamming_window": _cosines(0.54, -0.46),
    "blackman_window": _cosines(0.42, -0.5, 0.08),
    "bartlett_window": lambda places: 1 - (2 * places - 1).abs(),
}


def _declare(name: str) -> None:
    def window(
        window_length: int, periodic: bool = True, dtype: torch.dtype | None = None, device: torch.device | None = None
    ) -> Tensor:
        dtype = dtype or torch.get_default_dtype()
        places = torch.arange(window_length, dtype=torch.promote_types(dtype, torch.float32), device=device)
        length = torch.ones_like(places) * window_length
        period = length if periodic else length - 1
        return torch.where(length > 1, _SHAPES[name](places / period), 1.0).to(dtype)

    formula_for_calls(getattr(torch, name))(window)
    if name in ("blackman_window", "bartlett_window"):  # the others have lowerings
        formula(name)(window)


for _name in _SHAPES:
    _declare(_name)
