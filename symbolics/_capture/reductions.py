"""Stand-ins for `len`, `max`, `min`, `sum`, `any` and `all`, whose results stay linked to the graph.

Python's own count or visit the items one by one, which fixes how many there are.
"""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable, Iterable, Sequence, Sized
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from onnxscript_ops._interface import Cut, iterables

from .conversions import stands_for_a_number
from .functions_of_sizes import item_of

if TYPE_CHECKING:
    from typing_extensions import TypeGuard


class _Extreme(NamedTuple):
    name: str
    of_a_tensor: Callable[[torch.Tensor], torch.Tensor]
    of_two: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
    loser: float


def _len(sized: Sized) -> int:
    if iterables.has_grown_in_a_loop(sized):
        sized = iterables.of_all_rounds(sized)
    if isinstance(sized, torch.Tensor):
        return sized.__len__()
    tensor = iterables.tensor_behind(sized)
    if tensor is not None:
        return item_of(tensor.size(0))
    if type(sized) is Cut:
        return sized.length  # type: ignore[return-value]
    return len(sized)


def _sum(items: Iterable[Any], /, start: Any = 0) -> object:
    items = iterables.gathered(items)
    numbers = _vector_behind(items)
    if numbers is not None:
        as_in_python = torch.float64 if numbers.is_floating_point() else torch.int64
        return start + numbers.sum(dtype=as_in_python).item()
    if iterables.has_grown_in_a_loop(items) and not iterables.holds_a_loops_numbers(items):
        items = iterables.of_all_rounds(items)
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


def _extreme(kind: _Extreme, /, *args: Any, **options: Any) -> object:
    builtin = getattr(builtins, kind.name)  # torch.export puts its own there
    if options:
        return builtin(*args, **options)
    if len(args) == 1 and _is_a_vector(args[0]):
        return _extreme_of(args[0], kind)
    numbers = _vector_behind(args[0]) if len(args) == 1 else None
    if numbers is not None:
        return _extreme_of(numbers, kind).item()
    items = args[0] if len(args) == 1 and issubclass(type(args[0]), (list, tuple)) else args
    sizes = _traced_sizes(items)
    if sizes:
        return functools.reduce(kind.of_two, sizes)
    may_branch = len(items) <= 2 and not iterables.is_in_a_body()  # each comparison would double the paths
    if not may_branch and _are_linked_ints(items):
        return kind.of_a_tensor(torch.stack(list(map(_as_a_tensor, items)))).item()
    return builtin(*args)


def _as_a_tensor(whole_number: int | torch.Tensor) -> torch.Tensor:
    if isinstance(whole_number, torch.Tensor):
        return whole_number.cpu()
    return torch.full((), whole_number, dtype=torch.int64, device="cpu")


def _vector_behind(items: object) -> torch.Tensor | None:
    """Of a list such as `lengths.tolist()`."""
    tensor = iterables.tensor_behind(items)
    if not _is_a_vector(tensor):
        return None
    holds_pythons_floats = isinstance(items, list) and tensor.is_floating_point()
    return tensor if holds_pythons_floats or tensor.dtype == torch.int64 else None


def _are_linked_ints(items: Sequence[object]) -> bool:
    """In a trace, sizes may be among them."""
    are_ints = all(is_a_whole_number(each) or (stands_for_a_number(each) and isinstance(each, int)) for each in items)
    return are_ints and any(map(stands_for_a_number, items))


def _is_a_vector(items: object) -> TypeGuard[torch.Tensor]:
    return isinstance(items, torch.Tensor) and items.dim() == 1


def _extreme_of(vector: torch.Tensor, kind: _Extreme) -> torch.Tensor:
    """No comparison with NaN holds. So Python keeps one that comes first, and passes over the others."""
    if not vector.is_floating_point():
        return kind.of_a_tensor(vector)
    among_numbers = kind.of_a_tensor(vector.masked_fill(vector.isnan(), kind.loser))
    return torch.where(vector[0].isnan(), vector[0], among_numbers)


def _traced_sizes(items: Sequence[object]) -> list[torch.Tensor]:
    """These as tensors, if they are all whole numbers and some are traced. torch.export does this itself."""
    tensors = [each for each in items if isinstance(each, torch.Tensor)]
    if not tensors or not torch.jit.is_tracing() or not all(map(is_a_whole_number, items)):
        return []
    return [each if isinstance(each, torch.Tensor) else torch.tensor(each, device=tensors[0].device) for each in items]


def is_a_whole_number(item: object) -> bool:
    return type(item) is int or (isinstance(item, torch.Tensor) and item.dim() == 0 and item.dtype == torch.int64)


STAND_INS: dict[str, object] = {
    "len": _len,
    "sum": _sum,
    "any": _any,
    "all": _all,
    "max": functools.partial(_extreme, _Extreme("max", torch.max, torch.maximum, -math.inf)),
    "min": functools.partial(_extreme, _Extreme("min", torch.min, torch.minimum, math.inf)),
}
