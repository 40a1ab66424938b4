"""Running the model with ties in `sort`, `topk` and their like broken in a fixed way.

PyTorch leaves open which of several equal elements comes first. ONNX takes the one with the lowest index.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch

from onnxscript_ops._interface import aten

from .modes import dispatching_to

_Pair = tuple[torch.Tensor, torch.Tensor]  # values and indices


class Ties:
    """One eager run, inside `mode`. `operators` are then those that have met equal elements."""

    def __init__(self, lowest_index_first: bool) -> None:
        self._lowest_index_first = lowest_index_first
        self.operators: list[str] = []
        self.mode = dispatching_to(self._call)

    def _call(self, operator: Callable[..., Any], args: tuple, kwargs: dict[str, object]) -> object:
        """Run an operator that picks by order, with its ties broken in the chosen way."""
        schema = aten.schema_of(operator)
        name = schema.name.removeprefix("aten::")
        result = operator(*args, **kwargs)
        if name not in _PICKS or schema.is_mutable:
            return result
        given = aten.named_arguments(operator, args, kwargs)
        x = given["self"]
        if not x.dim() or not x.numel() or ("dim" not in given and name != "sort"):
            return result
        values, indices = _PICKS[name](functools.partial(self._sorted, name), given)
        if isinstance(result, torch.Tensor):
            return indices.reshape(result.shape)
        return _shaped((values, indices), result)

    def _sorted(self, name: str, x: torch.Tensor, dim: int | None, descending: bool) -> _Pair:
        """Sorted values and their indices. Notes the operator if it meets a tie."""
        if dim is None:
            x = x.flatten()
            dim = 0
        keys = x.to(torch.uint8) if x.dtype == torch.bool else x
        if self._lowest_index_first:
            indices = keys.sort(stable=True, dim=dim, descending=descending).indices
        else:
            indices = x.size(dim) - 1 - keys.flip(dim).sort(stable=True, dim=dim, descending=descending).indices
        values = x.gather(dim, indices)
        neighbours = [values.narrow(dim, start, x.size(dim) - 1) for start in (0, 1)]
        if name not in self.operators and bool((neighbours[0] == neighbours[1]).any()):
            self.operators.append(name)
        return values, indices


def _shaped(pair: _Pair, like: _Pair) -> _Pair:
    return pair[0].reshape(like[0].shape), pair[1].reshape(like[1].shape)


_Sort = Callable[[torch.Tensor, Any, bool], _Pair]
_Given = Mapping[str, Any]  # an operator's arguments, by their names


def _part(sort: _Sort, given: _Given, descending: bool, start: int, count: int) -> _Pair:
    values, indices = sort(given["self"], given["dim"], descending)
    dim = given["dim"] or 0
    return values.narrow(dim, start, count), indices.narrow(dim, start, count)


def _largest(sort: _Sort, given: _Given) -> _Pair:
    return _part(sort, given, True, 0, 1)


def _smallest(sort: _Sort, given: _Given) -> _Pair:
    return _part(sort, given, False, 0, 1)


_PICKS: dict[str, Callable[[_Sort, _Given], _Pair]] = {
    "sort": lambda sort, given: sort(given["self"], given["dim"], given["descending"]),
    "topk": lambda sort, given: _part(sort, given, given["largest"], 0, given["k"]),
    "kthvalue": lambda sort, given: _part(sort, given, False, given["k"] - 1, 1),
    "median": lambda sort, given: _part(sort, given, False, (given["self"].size(given["dim"]) - 1) // 2, 1),
    "max": _largest,
    "argmax": _largest,
    "min": _smallest,
    "argmin": _smallest,
}
