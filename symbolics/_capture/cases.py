"""Turning a number that picks an item of a Python list into questions, where it would need a guard.

    y = self.experts[choice.item()](x)        asks     choice == 0, then choice == 1, and so on

Nothing tells us which list a number goes into, or how long that is. So we run the model with other numbers in its
place. The first that gives an IndexError is the count of cases.
"""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from collections.abc import Sequence

import torch

from .plans import Plan
from .run import LostNumber
from .runner import Runner
from .search import MOST_PATHS
from .stack import Line
from .tree import Path, Stretch

Lines = tuple[Line, ...]


def count_cases(paths: Sequence[Path], kept: Stretch, runner: Runner) -> dict[Lines, int]:
    """For each place with such a number. Nothing, if together they would make too many paths."""
    counts: dict[Lines, int] = {}
    for path in paths:
        guarded = Counter(each.stack.lines for each in _guarded_numbers(path))
        for lines in guarded.keys() - counts.keys():
            counts[lines] = _count_at(lines, path, kept.trial_of(path), runner)
        mixes = len(paths)
        for lines, uses in guarded.items():
            mixes *= max(counts[lines], 1) ** uses
        if mixes > MOST_PATHS:
            return {}
    return {lines: count for lines, count in counts.items() if count}


def _guarded_numbers(path: Path) -> list[LostNumber]:
    lost = path.run.lost_numbers
    return [lost[guard.number] for guard in path.guards if guard.number in lost]


def _count_at(lines: Lines, path: Path, trial: Plan, runner: Runner) -> int:
    """0 for a number of another kind."""

    def is_past_the_end(number: int) -> bool:
        change = functools.partial(torch.full_like, fill_value=number)
        run, _ = runner.run(dataclasses.replace(trial, changes={lines: change}))
        return run.has_run_out_of_items

    examples = [each.example for each in path.run.lost_numbers.values() if each.stack.lines == lines]
    if not all(map(_may_be_a_case, examples)) or not is_past_the_end(MOST_PATHS):
        return 0
    inside = max(map(int, examples))
    outside = MOST_PATHS
    while outside - inside > 1:
        middle = (inside + outside) // 2
        if is_past_the_end(middle):
            outside = middle
        else:
            inside = middle
    return outside


def _may_be_a_case(example: torch.Tensor) -> bool:
    is_whole = example.numel() == 1 and not (example.is_floating_point() or example.is_complex())
    return is_whole and example.dtype != torch.bool and 0 <= int(example) < MOST_PATHS
