"""`out[:, t] = h` with a symbolic `t`, which torch.export takes only for reading."""

from __future__ import annotations

import torch

from .. import private_torch


def has_a_symbolic_place(index: object) -> bool:
    """Whether it picks a view, and has a symbolic number for some axis."""
    if not isinstance(index, tuple):
        return False
    picks_a_view = all(each is None or each is ... or type(each) in (int, torch.SymInt, slice) for each in index)
    return picks_a_view and any(isinstance(each, torch.SymInt) for each in index)


def assign(target: torch.Tensor, index: tuple, value: torch.Tensor | float) -> torch.Tensor:
    """Returns the view that has been written to."""
    with private_torch.capturing_calls_again():
        view = target[index]
    if not isinstance(value, torch.Tensor):
        return view.fill_(value)
    while value.dim() > view.dim():  # an assignment drops leading axes of size 1
        value = value.select(0, 0)
    return view.copy_(value)
