"""Telling whether a graph is right beyond what it assumes, by capturing the model at sizes that break the assumption.

`x.split(4)[0]` gives the same graph for any number of pieces, and `a, b = x.chunk(2)` fails for another. Neither needs
a guard. `x.split(4)[-1]` does.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from onnxscript_ops._interface import Sizes

from .run import Assumed
from .runner import Runner
from .tree import Gap, Guard, Path, Stretch


def guard_assumptions(paths: Sequence[Path], kept: Stretch, runner: Runner) -> None:
    """Give a path a guard for each assumption that a trial has shown to be wrong, or that cannot be tried."""
    trials = _Trials(kept, runner)
    for path in paths:
        for key, assumed in path.run.assumptions.items():
            is_wrong = any(trials.is_wrong(path, assumed, sizes) for sizes in assumed.other_sizes)
            if is_wrong or not _has_been_tried(assumed, runner):
                about = assumed.assumption
                gap = Gap(about.cause, about.way_out, _is_quiet(assumed, runner), is_about_a_number=True)
                path.guards.append(Guard(key, about.where, True, gap, assumed.test))


def _has_been_tried(assumed: Assumed, runner: Runner) -> bool:
    """A model that has got the number may take other sizes than the few that it rejects, such as other squares."""
    if assumed.assumption.questions_before is None:
        return bool(assumed.other_sizes)
    return not all(map(runner.eager.rejects, assumed.other_sizes))


def _is_quiet(assumed: Assumed, runner: Runner) -> bool:
    """Whether its guard stops only empty inputs, or those that a size of 1 elsewhere makes the model reject."""
    if not assumed.is_on_sizes:
        return False
    filled = [sizes for sizes in assumed.other_sizes if 0 not in sizes.values()]
    return not filled or (assumed.assumption.keeps_a_one and all(map(runner.eager.rejects, filled)))


class _Trials:
    def __init__(self, kept: Stretch, runner: Runner) -> None:
        self._kept = kept
        self._runner = runner
        self._enforced: set[str] = set()  # the places of assumptions beyond which a capture has failed in the model

    def is_wrong(self, path: Path, assumed: Assumed, sizes: Sizes) -> bool:
        """Whether the path's graph differs from what the model does at these sizes."""
        where = assumed.assumption.where
        # An eager call alone may fail for its values. It is enough to show that the same holds on another path.
        if where in self._enforced and self._runner.eager.rejects(sizes):
            return False
        run, end = self._runner.run(dataclasses.replace(self._kept.trial_of(path), sizes=sizes))
        if isinstance(end, Path):
            has_another_graph = bool(run.changed_questions) or end.capture.identity != path.capture.identity
            return assumed.assumption.is_in_the_translation or has_another_graph
        # Where a size of 1 is broadcast, torch.export fails on any other before the model itself can.
        must_be_one = assumed.assumption.keeps_a_one and self._runner.eager.rejects(sizes)
        is_enforced = run.has_failed_in_the_model or must_be_one
        if is_enforced:
            self._enforced.add(where)
        return not is_enforced
