"""`scores[t, rows, labels]` with a symbolic `t` beside tensors, which torch.export takes only from torch 2.16.

PyTorch applies the numbers and slices of an index first, so the same is done here in two calls.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..._core import aten
from .. import private_torch

_WHOLE_AXIS = slice(None)


def with_numbers_applied(args: Sequence[Any]) -> Sequence[Any]:
    """The arguments of `__getitem__` or `__setitem__`: for such an index, a view and the rest of the index."""
    if aten.torch_version() >= (2, 16):
        return args
    tensor, index, *value = args
    if type(index) is not tuple or not any(map(aten.is_symbolic, index)) or not any(map(_picks_elements, index)):
        return args
    for_the_view: list[object] = []
    rest: list[object] = []
    for part in index:
        if _picks_elements(part):
            for_the_view += [_WHOLE_AXIS] * axes_taken_by(part)
            rest.append(part)
        elif part is None or part is ... or type(part) is slice:
            for_the_view.append(part)
            rest.append(... if part is ... else _WHOLE_AXIS)
        else:
            for_the_view.append(part)
    with private_torch.capturing_calls_again():
        view = tensor[tuple(for_the_view)]
    return view, tuple(rest), *value


def _picks_elements(part: object) -> bool:
    """Anything but a whole number, a slice or a new axis."""
    if isinstance(part, torch.Tensor):
        return part.dim() > 0 or _is_a_mask(part)
    return isinstance(part, (list, tuple, range, bool, np.ndarray))


def axes_taken_by(part: Any) -> int:
    """Of the indexed tensor. Those of an ellipsis are not counted."""
    if part is None or part is ...:
        return 0
    if not _picks_elements(part):
        return 1
    if isinstance(part, (list, tuple, range)) and any(map(aten.is_symbolic, part)):
        return 1
    if not isinstance(part, torch.Tensor):
        with aten.eager_mode(), aten.without_function_modes():
            part = torch.tensor(part, device="cpu")
    return part.dim() if _is_a_mask(part) else 1


def _is_a_mask(part: torch.Tensor) -> bool:
    return part.dtype in (torch.bool, torch.uint8)
