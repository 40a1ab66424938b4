"""What one step makes of the sizes of the tensors that it hands on to the next, such as the lengths in a cache."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import torch

from ..._core.questions import Axis, Groups
from .. import private_torch
from ..private_torch import Expression


class NextSizes:
    """`before` are the axes with their stand-ins' sizes, and `after` each such input with what takes its place."""

    def __init__(self, before: Iterable[tuple[Axis, int]], after: Sequence[tuple[torch.Tensor, object]]) -> None:
        successors = {id(given): result for given, result in after}
        self._sizes: dict[str, tuple[torch.SymInt, torch.SymInt]] = {}
        for axis, size in before:
            successor = successors.get(id(axis.tensor))
            if isinstance(successor, torch.Tensor) and successor.dim() == axis.tensor.dim():
                sizes = size, successor.shape[axis.dim]
                if all(isinstance(each, torch.SymInt) for each in sizes):
                    self._sizes[axis.name] = sizes  # type: ignore[assignment]

    def growing_alike(self, groups: Groups) -> Groups:
        formulas = {name: tuple(map(private_torch.expression_of, sizes)) for name, sizes in self._sizes.items()}
        growing = {name: each for name, each in formulas.items() if each[0].is_Symbol and each[0] != each[1]}
        current = _of_several(group.intersection(growing) for group in groups)
        while (finer := _split_by_next_size(current, growing)) != current:
            current = finer
        return current


def _split_by_next_size(groups: Groups, formulas: Mapping[str, Sequence[Expression]]) -> Groups:
    """With one symbol for each group, its axes must all get the same formula."""
    shared = {formulas[name][0]: formulas[min(group)][0] for group in groups for name in group}
    parts: dict[tuple[frozenset[str], Expression], set[str]] = {}
    for group in groups:
        for name in group:
            _, next_size = formulas[name]
            parts.setdefault((group, next_size.xreplace(shared)), set()).add(name)
    return _of_several(map(frozenset, parts.values()))


def _of_several(groups: Iterable[frozenset[str]]) -> Groups:
    return {group for group in groups if len(group) > 1}
