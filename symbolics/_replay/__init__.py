"""Eager PyTorch with a file's noise."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator

import numpy as np
import torch

from .drawing import drawing_from
from .stream import draw, input_name


@contextlib.contextmanager
def replay(seed: int) -> Iterator[dict[str, np.ndarray]]:
    """Make every draw of PyTorch's inside the block take the noise that a file gets from `noise_seed=seed`.

    The model is unmodified, nothing needs to be installed, and torch's own generator is left alone. Draws are
    numbered from the start of the block, so run the model once in it.

    Args:
        seed: Any int64.

    Yields:
        A dict that fills as the model draws. It maps each input name of a `noise="inputs"` file to the array that
        makes that file give the same outputs.

    Raises:
        UnsupportedError: The model draws in another thread, or in its backward pass outside `torch.utils.checkpoint`.
    """
    seed = operator.index(seed)
    noise = dict[str, np.ndarray]()
    if not -(2**63) <= seed < 2**63:
        raise ValueError(f"the seed must fit in an int64, and {seed} does not")

    def source(number: int, kind: str, shape: tuple[int, ...], dtype: torch.dtype) -> np.ndarray:
        return noise.setdefault(input_name(number), draw(seed, number, kind, shape, dtype))

    with drawing_from(source):
        yield noise
