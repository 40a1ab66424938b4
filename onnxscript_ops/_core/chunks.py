"""The number of pieces that `x.chunk(3)` gives, as a branch. A length of 4 has only two."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .calls import Arguments
from .questions import Run

_MOST_CHUNKS = 8  # each number of pieces costs a path
_Ask = Callable[[Any], bool]


def after_questions(arguments: Arguments | None, run: Run, ask: _Ask) -> tuple[torch.Tensor, ...] | None:
    """The result of a call of `chunk`, which assumes no count. None where PyTorch's own has needed no guard."""
    if arguments is None:
        return None
    whole = arguments["input"]
    chunks = arguments["chunks"]
    dim = arguments.get("dim", 0)
    if type(chunks) is not int or type(dim) is not int or chunks > _MOST_CHUNKS or not run.branches_on_chunks():
        return None
    length = whole.size(dim)
    size = (length + chunks - 1) // chunks
    earlier_axes = (slice(None),) * (dim % whole.dim())
    starts = [place * size for place in range(_count(length, size, chunks, ask))]
    return tuple(whole[(*earlier_axes, slice(start, start + size))] for start in starts)


def _count(length: Any, size: Any, chunks: int, ask: _Ask) -> int:
    for count in range(chunks, 1, -1):
        has_that_piece = length > (count - 1) * size
        if ask(has_that_piece | (length == 0)):  # an empty axis gives all of them
            return count
    return 1
