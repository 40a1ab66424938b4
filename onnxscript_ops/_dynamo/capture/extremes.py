"""Python's `max` and `min`, in whose place torch.export puts its own.

Those follow two whole sizes. For `min(800 / height, 1333 / width)` or `max(a, b, c)` they keep the example's winner.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from ..._core import aten


def of_any_sizes(original: Callable[..., object], /, *args: Any, **options: Any) -> object:
    """Around torch's, which gets `real_callable` and `tensor_callable` beside the model's own keywords."""
    has_keywords = len(options) > 2
    if has_keywords or len(args) < 2 or not all(map(_is_a_number_of_sizes, args)):
        return original(*args, **options)
    if not any(map(aten.is_symbolic, args)):
        return original(*args, **options)
    of_two = torch.sym_max if options["tensor_callable"] is torch.maximum else torch.sym_min
    return functools.reduce(of_two, args)


def _is_a_number_of_sizes(item: object) -> bool:
    if isinstance(item, (torch.SymInt, torch.SymFloat)):
        return item.node.hint is not None
    return isinstance(item, (int, float))
