"""The Python numbers in an argument that change from step to step, such as the length of a cache.

One that equals the size of a tensor beside it, before the step and after, is read from that size. The file then tests
on every run that the two still agree afterwards, so they agree at each later step. Any other becomes an input.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import torch

from .step import OUTPUT, Change
from .structure import NUMBERS, Path

Shapes = Mapping[Path, torch.Size]


@dataclass(frozen=True)
class Counter:
    path: Path
    example: torch.Tensor
    tensor: Path | None = None  # whose size it is, unless it is an input
    dim: int = 0


def is_a_counter(change: Change) -> bool:
    return type(change.before) in NUMBERS and type(change.after) in NUMBERS


def counter_for(change: Change, before: Shapes, after: Shapes, widest_float: torch.dtype) -> Counter:
    """`before` has the shapes of the inputs that it may be read from, and `after` those of the outputs."""
    kinds = {type(change.before), type(change.after)}
    if float in kinds:
        dtype = widest_float
    else:
        dtype = torch.int64 if int in kinds else torch.bool
    example = torch.tensor(change.before, dtype=dtype)
    beside = [path for path in before if path[: len(change.path) - 1] == change.path[:-1]]
    if kinds == {int}:
        for path in beside:
            for dim, sizes in enumerate(zip(before[path], after.get((OUTPUT, *path), ()))):
                if sizes == (change.before, change.after):
                    return Counter(change.path, example, path, dim)
    return Counter(change.path, example)
