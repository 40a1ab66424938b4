"""One verdict on an output that has been compared under the noise of several seeds."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
import torch

from .eager import are_equal
from .result import UNDER_NOISE, Check
from .values import Tolerance, as_array

_VARIATION = 0.02  # by how much the effect of the noise may differ, beside rounding
_ROUNDING_STEPS, _FEWEST_MOVED = 64, 8


def over_all_seeds(
    checks: Sequence[Check], wants: Sequence[torch.Tensor], gots: Sequence[torch.Tensor], tolerance: Tolerance
) -> Check:
    """The worst of the checks, with what the seeds together tell of a random output."""
    worst = max(checks, key=lambda check: (not check.ok, check.tolerance or 0.0))
    if all(are_equal([wants[0]], [each]) for each in wants[1:]):
        return worst
    worst = dataclasses.replace(worst, random=True, compared_by=UNDER_NOISE)
    is_settled = worst.tolerance is None or (worst.ok and not tolerance.is_the_default)
    if is_settled:
        return worst
    if _varies_otherwise(wants, gots, tolerance):
        return worst.failing("the noise is spread otherwise, or has another effect")
    if worst.ok:
        return worst
    return worst.failing("the draws are centred elsewhere, or others are picked")


def _varies_otherwise(wants: Sequence[torch.Tensor], gots: Sequence[torch.Tensor], tolerance: Tolerance) -> bool:
    """Small noise on large values hides inside the tolerance, but not in the difference between two seeds."""
    if not wants[0].is_floating_point() or len({each.shape for each in (*wants, *gots)}) > 1:
        return False
    want, got = (np.array([as_array(each) for each in side]) for side in (wants, gots))
    with np.errstate(invalid="ignore"):
        effect = np.diff(want, axis=0)
        own_effect = np.diff(got, axis=0)
        rounding = _ROUNDING_STEPS * tolerance.step(wants[0].dtype) * np.abs(want).max(0)
        slack = _VARIATION * np.abs(effect) + rounding
        is_moved = np.abs(effect) > slack
        differs = np.abs(effect - own_effect) > slack
        return bool(is_moved.sum() >= _FEWEST_MOVED and differs[is_moved].mean() > 0.5)
