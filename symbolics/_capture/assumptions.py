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
from .tree import Gap, Guard, Path


def guard_assumptions(paths: Sequence[Path], runner: Runner) -> None:
    for path in paths:
        for key, assumed in path.run.assumptions.items():
            wrong_at = next((sizes for sizes in assumed.other_sizes if _is_wrong(path, assumed, sizes, runner)), None)
            if wrong_at is not None or not assumed.other_sizes:
                about = assumed.assumption
                is_quiet = assumed.is_on_sizes and all(0 in sizes.values() for sizes in assumed.other_sizes)
                gap = Gap(about.cause, about.way_out, is_quiet, is_about_a_number=True)
                path.guards.append(Guard(key, about.where, True, gap))


def _is_wrong(path: Path, assumed: Assumed, sizes: Sizes, runner: Runner) -> bool:
    plan = dataclasses.replace(path.run.plan, sizes=sizes, questions=path.run.questions, is_trial=True)
    run, end = runner.run(plan)
    if not isinstance(end, Path):
        return not run.has_failed_in_the_model
    return assumed.assumption.is_in_the_translation or bool(end.capture.identity != path.capture.identity)
