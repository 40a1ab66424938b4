"""Telling whether the second round of a loop stands for all later ones, by running the model with more rounds."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from onnxscript_ops._interface import CannotRoll, obstacles

from .runner import Runner
from .tree import Path


def check_loops(paths: Sequence[Path], runner: Runner) -> None:
    """Raises `CannotRoll` unless each path with a rolled loop gives the same graph in that trial."""
    distinct = {(path.capture.identity, path.run.loops): path for path in paths}
    for path in distinct.values():
        loops = path.run.loops
        if loops is None:
            continue
        if loops.obstacle:
            raise loops.obstacle
        plan = dataclasses.replace(path.run.plan, questions=path.run.questions, is_trial=True, lengthens_loops=True)
        run, end = runner.run(dataclasses.replace(plan, repeats_the_example=path.run.is_example))
        is_the_same_path = len(run.questions) == len(path.run.questions) and run.loops == loops
        if not isinstance(end, Path) or not is_the_same_path or end.capture.identity != path.capture.identity:
            raise CannotRoll(loops.where, obstacles.HANGS_ON_THE_ROUNDS)
