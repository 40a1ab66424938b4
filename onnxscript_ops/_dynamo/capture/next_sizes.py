"""What one step makes of the sizes of the tensors that it hands on to the next, such as the lengths in a cache."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch

from ..._core import aten
from ..._core.questions import Axis, Groups
from .. import private_torch
from ..private_torch import Expression


class _Growth(NamedTuple):
    before: Expression
    after: Expression


class NextSizes:
    """`sizes` are the stand-ins'. `successors` pair an input with the result that takes its place."""

    def __init__(self, sizes: Mapping[Axis, object], successors: Sequence[tuple[torch.Tensor, object]]) -> None:
        by_input = {id(given): result for given, result in successors}
        self._sizes: dict[str, tuple[object, object]] = {}
        for axis, size in sizes.items():
            successor = by_input.get(id(axis.tensor))
            if isinstance(successor, torch.Tensor) and successor.dim() == axis.tensor.dim():
                self._sizes[axis.name] = size, successor.shape[axis.dim]

    def growing_alike(self, groups: Groups) -> Groups:
        """Splitting one group can split another, whose formula has its axes."""
        growths = self._growths()
        current = _of_several(group.intersection(growths) for group in groups)
        while (finer := _split_by_next_size(current, growths)) != current:
            current = finer
        return current

    def _growths(self) -> dict[str, _Growth]:
        """Of the axes that are still dynamic, and that the step changes."""
        growths = {}
        for name, sizes in self._sizes.items():
            if all(map(aten.is_symbolic, sizes)):
                growth = _Growth(*map(private_torch.expression_of, sizes))
                if growth.before.is_Symbol and growth.before != growth.after:
                    growths[name] = growth
        return growths


def _split_by_next_size(groups: Groups, growths: Mapping[str, _Growth]) -> Groups:
    """With one symbol for each group, its axes must all get the same formula."""
    shared = {growths[name].before: growths[min(group)].before for group in groups for name in group}
    parts: dict[tuple[frozenset[str], Expression], set[str]] = {}
    for group in groups:
        for name in group:
            next_size = growths[name].after.xreplace(shared)
            parts.setdefault((group, next_size), set()).add(name)
    return _of_several(map(frozenset, parts.values()))


def _of_several(groups: Iterable[frozenset[str]]) -> Groups:
    return {group for group in groups if len(group) > 1}
