"""A computed size that is 1 in the example and is broadcast, as in `x + table[: x.size(0)]` with a table of one row."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import torch

from ..._core import aten
from .. import private_torch


def assume_ones(operands: Sequence[object]) -> None:
    """Of a pointwise operator. torch would take the sizes that meet there for equal, and later fail on that."""
    shapes = [reversed(each.shape) for each in operands if isinstance(each, torch.Tensor)]
    for sizes in itertools.zip_longest(*shapes, fillvalue=1):
        examples = [private_torch.example_value(each) for each in sizes]
        if all(example in (1, None) for example in examples):
            continue
        for size, example in zip(sizes, examples):
            if example == 1 and aten.is_symbolic(size):
                private_torch.assume(size == 1)
