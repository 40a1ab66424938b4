"""torch.nn.functional's own Python functions whose inner calls a capture must see, to keep their sizes dynamic."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

SCALE_WAY_OUT = "Pass size=, or recompute_scale_factor=True"


def lp_pool(
    axes: int,
    average: Callable[..., torch.Tensor],
    input: torch.Tensor,
    norm_type: float,
    kernel_size: Any,
    stride: Any = None,
    ceil_mode: bool = False,
) -> torch.Tensor:
    window = list(kernel_size) if isinstance(kernel_size, (list, tuple)) else [kernel_size] * axes
    mean = average(input**norm_type, window, window if stride is None else stride, 0, ceil_mode)
    return (mean * math.prod(window)) ** (1.0 / norm_type)
