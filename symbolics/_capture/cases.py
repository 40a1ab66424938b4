"""Turning a number that picks an item of a Python list into questions, where it would need a guard.

    y = self.experts[choice.item()](x)        asks     choice == 0, then choice == 1, and so on

Nothing tells us which list a number goes into, or how long that is. So we run the model with other numbers in its
place. The first that gives an IndexError is the count of cases.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence

import torch

from .plans import Plan
from .runner import Runner
from .search import MOST_PATHS
from .stack import Line
from .tree import Path, Stretch

Lines = tuple[Line, ...]


def count_cases(paths: Sequence[Path], kept: Stretch, runner: Runner) -> dict[Lines, int]:
    """For each place with such a number. Nothing, if another number keeps its guard, or the paths get too many."""
    counts: dict[Lines, int] = {}
    for path in paths:
        guards = [guard for guard in path.guards if not guard.gap.is_quiet]
        if not all(guard.number in path.run.lost_numbers for guard in guards):
            return {}
        places = [path.run.lost_numbers[guard.number].stack.lines for guard in guards]
        for lines in places:
            counts[lines] = counts.get(lines) or _count_at(lines, path, kept.trial_of(path), runner)
            if not counts[lines]:
                return {}
        if len(paths) * math.prod(counts[lines] for lines in places) > MOST_PATHS:
            return {}
    return counts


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
