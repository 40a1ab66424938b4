"""Watching a model while it is traced, and acting on what was seen before the tracer closes the graph."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from onnxscript_ops._interface import (
    Assumption,
    Export,
    Formula,
    Patches,
    RealParts,
    Run,
    UnsupportedError,
    aten,
    is_the_users,
)

from .. import facts, private_torch
from ..fallbacks import Fallbacks, NeedsFormulas
from ..graph import draw_order, python_floats
from . import callers, probe
from .conditions import TracedCondition, has_the_value
from .formulas import TracedFormulas
from .numbers import rounding_as_items
from .open_trace import OpenTrace
from .traced_sizes import Losses
from .watcher import Watcher, reads_mode


@dataclass(frozen=True)
class Options:
    """What all the traces of one attempt share."""

    export: Export
    fallbacks: Fallbacks
    used_formulas: set[Formula]


@contextlib.contextmanager
def watched(
    model: torch.nn.Module, args: Sequence[Any], inputs: probe.Inputs, run: Run, options: Options
) -> Iterator[Mapping[int, torch.Value]]:
    """Gives the conditions that the run keeps. They become the graph's first outputs."""
    watcher, depth = Watcher(run, options.export), 0
    real_parts = RealParts(watcher, private_torch.not_tracing)

    def before(_: Any, traced: object) -> None:
        nonlocal depth
        depth += 1
        if depth == 1 and (graph := private_torch.graph_being_traced()):
            run.signs.before_forward()
            watcher.open(OpenTrace(graph, inputs), Losses(graph, python_floats.is_float64_model(model, args)))

    def after(_: Any, traced: Any, results: Any) -> Any:
        nonlocal depth
        depth -= 1
        if depth > 0 or not watcher.is_open:
            return None
        if not private_torch.graph_being_traced():  # PyTorch would now crash the process
            raise UnsupportedError(
                f"a torch call in {watcher.failed_at} fails and the model goes on, after which the tracer cannot. "
                "Test the condition with an `if`, or use dynamo=True."
            )
        options.export.returns_objects |= not facts.is_traceable(results)
        if options.fallbacks.splits_complex:
            results = real_parts.as_results(results)
        results = watcher.with_plain_numbers(results)
        watcher.close()
        run.signs.after_forward()
        draw_order.count_traced(watcher.trace.graph)
        with watcher.unseen():
            _settle(watcher, run)
        watcher.functions.remove_nodes()
        for raw in watcher.conditions.values():
            watcher.trace.graph.registerOutput(raw)
        return results

    with contextlib.ExitStack() as stack:
        stack.callback(watcher.close)
        stack.enter_context(watcher.functions.until_apply_returns)
        stack.callback(private_torch.register_first_pre_hook(model, before).remove)
        stack.callback(model.register_forward_hook(after).remove)
        stack.callback((patches := Patches()).undo)
        patches.hook(private_torch.NAME_VALUES, lambda original: callers.variable_name)
        if any(inputs.fed.values()):
            watcher.reads = stack.enter_context(reads_mode()(watcher))
            if aten.torch_version() < (2, 2):
                patches.hook(private_torch.NEW_TENSOR, watcher.new_tensor)
        stack.enter_context(rounding_as_items(watcher))
        stack.enter_context(TracedFormulas(watcher, run, options.fallbacks, options.used_formulas).in_force())
        stack.enter_context(watcher)
        if options.fallbacks.splits_complex:
            stack.enter_context(real_parts)
        try:
            yield watcher.conditions
        except Exception as error:
            if watcher.is_open and options.fallbacks.learn_from_a_failed_trace(error, watcher.trace.graph):
                raise NeedsFormulas from None
            raise


def describe_inputs(model: Any, args: Sequence[Any], names: Sequence[str], dynamic: Mapping[str, Any]) -> probe.Inputs:
    given = facts.leaves(args)
    state = private_torch.state_of(model) if isinstance(model, torch.nn.Module) else []
    fed, stored = {}, dict(enumerate(state, len(given)))
    for position, each in enumerate(given):
        name = names[position] if position < len(names) else ""
        axes = dynamic.get(name, {})
        if isinstance(each, torch.Tensor):
            named = axes if isinstance(axes, dict) else {axis: f"{name}[{axis}]" for axis in axes}
            # People give one name to axes of different sizes, too.
            valid = (axis for axis in named if -each.dim() <= axis < each.dim())
            fed[position] = {axis % each.dim(): f"{named[axis]}={each.size(axis)}" for axis in valid}
        else:
            stored[position] = torch.tensor(each)
    return probe.Inputs(fed, stored)


def _settle(watcher: Watcher, run: Run) -> None:
    losses, trace = watcher.losses, watcher.trace
    losses.match_constructors()
    # torch's own layers read sizes only to check them, or pass them on in a way that the tracer follows.
    relevant = [each for each in losses.found if each.relink or is_the_users(each.place.file)]
    values = [raw for each in relevant if not each.guard for raw in each.values]
    with private_torch.not_tracing():
        varying = trace.probe.varying(values) if values else set()
    for loss in (each for each in relevant if each.guard or varying.intersection(each.values)):
        where = f"{loss.place.file}:{loss.place.line}"
        if loss.guard:
            loss.guard()
        elif loss.relink:
            loss.relink()
            run.on_fix(loss.operator, "the tracer fixes this size at the example's", where)
        else:
            for number in loss.numbers:
                with private_torch.not_tracing():
                    example = number.detach().clone()
                condition = TracedCondition(trace, has_the_value(number, example), watcher.conditions)
                cause = f"{loss.operator} takes a number that changes with the input as a plain Python value"
                run.assume(Assumption(condition, where, cause, loss.way_out))
    watcher.fix_stored_data()
