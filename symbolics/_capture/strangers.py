"""Refusing a trace that has taken a tensor for a constant, though it comes from the input.

A *stranger* is a tensor that the model does not hold, and that the tracer has not seen being made. Most are global
constants. But one may have come through another thread, `pickle` or DLPack, and then differs for another input.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Hashable, Iterator, Sequence

import torch

from onnxscript_ops._interface import Export

from .plans import Change
from .repeats import unlike_the_example
from .run import Run
from .runner import Runner
from .stack import Line, Stack
from .tree import Path, Stretch


def check_strangers(paths: Sequence[Path], kept: Stretch, runner: Runner, export: Export) -> None:
    tried: set[Hashable] = set()
    for path in paths:
        if path.run.strangers.keys() <= tried:
            continue
        tried.update(path.run.strangers)
        with runner.restoring():
            culprit = _place_that_varies(path, kept, runner)
        if culprit:
            export.refuse_if_strict(
                f"The model cannot be exported: in {culprit.where} it uses a tensor that comes from the input by a way "
                "that a trace does not record, such as another thread, pickle or DLPack. Compute it with PyTorch in "
                "the thread that calls the model, or in a torch.autograd.Function that has a formula from "
                "symbolics.register."
            )


def _place_that_varies(path: Path, kept: Stretch, runner: Runner) -> Stack | None:
    plan = dataclasses.replace(kept.trial_of(path), changes=_same_numbers(path.run))
    refilled, end = runner.run(dataclasses.replace(plan, refill=_with_other_values))
    if isinstance(end, Path) and end.capture.identity == path.capture.identity:
        return None
    again, _ = runner.run(plan)  # a global cache may have changed since the path's own run
    for stack, first in again.strangers.items():
        second = refilled.strangers.get(stack, [])
        if len(first) == len(second) and first != second:
            return stack
    return None


def _same_numbers(run: Run) -> dict[tuple[Line, ...], Change]:
    """A number that has left the graph may come back as a stranger, and has trials of its own."""
    numbers: dict[tuple[Line, ...], list[torch.Tensor]] = {}
    for lost in run.lost_numbers.values():
        numbers.setdefault(lost.stack.lines, []).append(lost.example)
    return {lines: functools.partial(_next_of, itertools.cycle(each)) for lines, each in numbers.items()}


def _next_of(numbers: Iterator[torch.Tensor], _: torch.Tensor) -> torch.Tensor:
    return next(numbers)


def _with_other_values(tensor: torch.Tensor) -> torch.Tensor:
    """An example's tokens are often all alike. The last bit leaves most of them valid."""
    if tensor.is_floating_point() or tensor.is_complex():
        return unlike_the_example(tensor.detach())
    return tensor ^ torch.ones_like(tensor)
