"""Python's `max`, `min` and `math.pow`, in whose place torch.export puts its own.

The first two follow two whole sizes. For `min(800 / height, 1333 / width)` or `max(a, b, c)` they keep the example's
winner. The last gives an int for ints.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from ..._core import aten


def max_or_min(original: Callable[..., object], /, *args: Any, **options: Any) -> object:
    """Around torch's, which gets `real_callable` and `tensor_callable` beside the model's own keywords."""
    has_keywords = len(options) > 2
    if has_keywords or len(args) < 2 or not all(map(_is_a_number_of_sizes, args)):
        return original(*args, **options)
    if not any(map(aten.is_symbolic, args)) or _has_a_size_beside_a_float(args):
        return original(*args, **options)
    of_two = torch.sym_max if options["tensor_callable"] is torch.maximum else torch.sym_min
    return functools.reduce(of_two, args)


@contextlib.contextmanager
def with_powers_as_floats(original: Callable[[], contextlib.AbstractContextManager[None]]) -> Iterator[None]:
    """Around the context in which torch's are in place, at whose end it puts Python's back."""
    with original():
        math.pow = functools.partial(_power, math.pow)
        yield


def _power(torchs: Callable[[Any, Any], Any], base: Any, exponent: Any) -> Any:
    are_whole = all(isinstance(each, (int, torch.SymInt)) for each in (base, exponent))
    return torchs(torch.sym_float(base) if are_whole else base, exponent)


def _has_a_size_beside_a_float(numbers: Sequence[object]) -> bool:
    """As in `min(n, limit, math.inf)`, where a size that wins must stay an int. The comparisons are then questions."""
    has_a_size = any(isinstance(each, torch.SymInt) for each in numbers)
    return has_a_size and any(isinstance(each, (float, torch.SymFloat)) for each in numbers)


def _is_a_number_of_sizes(item: object) -> bool:
    if isinstance(item, (torch.SymInt, torch.SymFloat)):
        return item.node.hint is not None
    return isinstance(item, (int, float))
