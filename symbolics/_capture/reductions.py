"""Stand-ins for `len`, `max`, `min`, `sum`, `any` and `all`, whose results stay linked to the graph.

Python's own count or visit the items one by one, which fixes how many there are.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence, Sized
from typing import TYPE_CHECKING, Any

import torch

from onnxscript_ops._interface import Cut, iterables

if TYPE_CHECKING:
    from typing_extensions import TypeGuard


def _len(sized: Sized) -> int:
    if iterables.has_grown_in_a_loop(sized):
        sized = torch.stack(sized)
    if isinstance(sized, torch.Tensor):
        return sized.__len__()
    if type(sized) is Cut:
        return sized.length  # type: ignore[return-value]
    return len(sized)


def _sum(items: Iterable[Any], /, start: Any = 0) -> object:
    if iterables.has_grown_in_a_loop(items):
        items = torch.stack(items)
    if not isinstance(items, torch.Tensor) or not items.dim() or items.is_sparse:
        return sum(items, start)
    # Python adds the first row to 0, which makes integers of booleans and keeps every other dtype.
    dtype = torch.int64 if items.dtype == torch.bool else items.dtype
    return start + items.sum(0, dtype=dtype)


def _any(items: Iterable[object]) -> bool:
    if _is_a_vector(items):
        return bool(items.bool().any())
    return any(items)


def _all(items: Iterable[object]) -> bool:
    if _is_a_vector(items):
        return bool(items.bool().all())
    return all(items)


def _max(*args: Any, **options: Any) -> object:
    if len(args) == 1 and not options and _is_a_vector(args[0]):
        return _extreme_of(args[0], torch.max, -math.inf)
    sizes = _traced_sizes(args)
    if sizes and not options:
        return functools.reduce(torch.maximum, sizes)
    return max(*args, **options)


def _min(*args: Any, **options: Any) -> object:
    if len(args) == 1 and not options and _is_a_vector(args[0]):
        return _extreme_of(args[0], torch.min, math.inf)
    sizes = _traced_sizes(args)
    if sizes and not options:
        return functools.reduce(torch.minimum, sizes)
    return min(*args, **options)


def _is_a_vector(items: object) -> TypeGuard[torch.Tensor]:
    return isinstance(items, torch.Tensor) and items.dim() == 1


def _extreme_of(vector: torch.Tensor, pick: Callable[[torch.Tensor], torch.Tensor], loser: float) -> torch.Tensor:
    """No comparison with NaN holds. So Python keeps one that comes first, and passes over the others."""
    if not vector.is_floating_point():
        return pick(vector)
    among_numbers = pick(vector.masked_fill(vector.isnan(), loser))
    return torch.where(vector[0].isnan(), vector[0], among_numbers)


def _traced_sizes(args: Sequence[object]) -> list[torch.Tensor]:
    """The arguments as tensors, if they are all whole numbers and some are traced. torch.export does this itself."""
    items: Sequence[object]
    if len(args) == 1 and isinstance(args[0], (list, tuple)):
        items = args[0]
    else:
        items = args
    tensors = [each for each in items if isinstance(each, torch.Tensor)]
    if not tensors or not torch.jit.is_tracing() or not all(map(is_a_whole_number, items)):
        return []
    return [each if isinstance(each, torch.Tensor) else torch.tensor(each, device=tensors[0].device) for each in items]


def is_a_whole_number(item: object) -> bool:
    return type(item) is int or (isinstance(item, torch.Tensor) and item.dim() == 0 and item.dtype == torch.int64)


STAND_INS: dict[str, object] = {"len": _len, "sum": _sum, "any": _any, "all": _all, "max": _max, "min": _min}
