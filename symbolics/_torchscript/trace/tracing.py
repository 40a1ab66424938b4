"""Watching a model while it is traced, and acting on what was seen before the tracer closes the graph."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Union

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
    follow_shallow_copies,
    held,
    holds_numbers,
    is_the_users,
    iterables,
    structure,
    takes_numbers_for_the_user,
    type_tests,
)

from .. import private_torch
from ..graph import bool_scalars, draw_order, facts, probe, python_floats, whole_numbers
from . import callers, loose_weights, packed
from .conditions import TracedCondition, has_the_value
from .fallbacks import Fallbacks, TraceAgain
from .formulas import TracedFormulas
from .losses import Loss
from .numbers import pack_sizes, pass_as_scalars, round_as_items
from .open_trace import OpenTrace
from .traced_sizes import is_size
from .watcher import Watcher, reads_mode

DynamicAxes = Mapping[str, Union[Mapping[int, str], Sequence[int]]]  # as the exporter takes them


@dataclass(frozen=True)
class Options:
    """What all the traces of one attempt share."""

    export: Export
    fallbacks: Fallbacks
    used_formulas: set[Formula]


@contextlib.contextmanager
def watched(
    model: torch.nn.Module, args: Sequence[object], inputs: probe.Inputs, run: Run, options: Options
) -> Iterator[Mapping[int, torch.Value]]:
    """Gives the conditions that the run keeps. They become the graph's first outputs."""
    watcher = Watcher(run, options.export, options.fallbacks, has_dynamic_axes=any(inputs.fed.values()))
    depth = 0
    real_parts = RealParts(watcher, private_torch.not_tracing)

    def before(_: torch.nn.Module, traced: object) -> None:
        nonlocal depth
        depth += 1
        graph = private_torch.graph_being_traced()
        if depth == 1 and graph is not None:
            run.signs.before_forward()
            if options.fallbacks.has_loose_weights:  # which may go to a Function, where the watcher sees no call
                loose_weights.enter(held(model))
            watcher.open(OpenTrace(graph, inputs), traced, python_floats.is_float64_model(model, args))

    def after(_: torch.nn.Module, traced: object, results: object) -> object:
        nonlocal depth
        depth -= 1
        if depth > 0 or not watcher.is_open:
            return None
        if not private_torch.graph_being_traced():  # PyTorch would now crash the process
            raise UnsupportedError(
                f"a torch call in {watcher.failed_at} fails and the model goes on, after which the tracer cannot. "
                "Test the condition with an `if`, or use dynamo=True."
            )
        watcher.numbers.require_no_size_as_contents()
        watcher.numbers.doubt_a_side()
        returned = (each.item for each in structure.tensors_in(results))
        has_a_new_flag = not run.is_trial and options.fallbacks.flags.learn_from_the_run(returned)
        may_inline = not run.is_trial and options.export.is_standard_onnx
        has_new_functions = may_inline and options.fallbacks.inlined.learn_from(watcher.trace.graph)
        if watcher.numbers.has_a_new_doubt or has_a_new_flag or has_new_functions:
            raise TraceAgain
        if options.fallbacks.splits_complex:
            results = real_parts.as_results(results)
        results = watcher.numbers.with_plain_numbers(results)
        watcher.loans.before_a_use(each.item for each in structure.tensors_in(results))
        options.export.returns_objects |= not facts.is_traceable(results) or holds_numbers(results)
        watcher.close()
        _trace_stored_results(results, model)
        run.signs.after_forward()
        draw_order.count_traced(watcher.trace.graph)
        with watcher.unseen():
            watcher.unseen_writes.before_a_use(each.item for each in structure.tensors_in(results))
            bool_scalars.respell(watcher.trace.graph)
            _mend_losses(watcher, run)
            watcher.loops.finish(results, watcher.conditions)
        watcher.functions.remove_nodes([each.item for each in structure.tensors_in(results)])
        if may_inline:
            options.fallbacks.inlined.check_the_others(watcher.trace.graph, options.export)
        watcher.loops.drop_spare_rounds()
        whole_numbers.convert(watcher.trace.graph)
        for raw in watcher.conditions.values():
            watcher.trace.graph.registerOutput(raw)
        return results

    with contextlib.ExitStack() as stack:
        stack.callback(watcher.close)
        stack.enter_context(watcher.functions.until_apply_returns)
        stack.callback(private_torch.register_first_pre_hook(model, before).remove)
        stack.callback(model.register_forward_hook(after).remove)
        patches = Patches()
        stack.callback(patches.undo)
        patches.hook(private_torch.NAME_VALUES, lambda original: callers.variable_name)
        patches.hook(private_torch.HASH, functools.partial(_hash_as_an_int, watcher))
        patches.on_undo(run.restore_caches)
        patches.wrap(torch.Tensor, "set_", functools.partial(_set, watcher))
        follow_shallow_copies(functools.partial(_varies, watcher), patches)
        if run.is_example or (watcher.has_dynamic_axes and not run.is_trial):
            type_tests.overhear(torch.Tensor, functools.partial(_doubt_a_type_test, watcher), patches)
            patches.wrap(torch, "is_tensor", functools.partial(_overhear_is_tensor, watcher))
        if hasattr(torch, private_torch.CHECK.name):
            patches.hook(private_torch.CHECK, _check_a_tensor)
        if aten.torch_version() >= (2, 0):
            patches.hook(private_torch.FUNCTIONAL_CALL, _call_with_other_weights)
        if watcher.has_dynamic_axes or aten.torch_version() >= (2, 2):
            watcher.reads = stack.enter_context(reads_mode()(watcher))
            if aten.torch_version() < (2, 2):
                patches.hook(private_torch.NEW_TENSOR, watcher.new_tensor)
        if watcher.loops.is_possible:
            patches.hook(iterables.ITERATE, watcher.loops.over_a_tensor)
            stack.enter_context(iterables.rolled_by(watcher.loops))
        round_as_items(watcher.numbers, patches)
        if options.fallbacks.writes_out_packing:
            packed.write_out(patches)
        if options.fallbacks.helps_the_parser:
            pack_sizes(patches)
        if options.fallbacks.helps_the_parser or run.has_linked_arrays:  # whose failures never reach the fallbacks
            pass_as_scalars(patches)
        stack.enter_context(TracedFormulas(watcher, run, options.fallbacks, options.used_formulas).in_force())
        stack.enter_context(watcher)
        if options.fallbacks.splits_complex:
            stack.enter_context(real_parts)
        try:
            yield watcher.conditions
        except Exception as error:
            if watcher.is_open and options.fallbacks.learn_from_a_failed_trace(error, watcher.trace.graph):
                raise TraceAgain from None
            if watcher.numbers.has_linked and options.fallbacks.learn_from_a_rejected_number(error):
                raise TraceAgain from None
            raise


def _hash_as_an_int(watcher: Watcher, original: Callable[[torch.Tensor], int], tensor: torch.Tensor) -> int:
    if not watcher.is_tracing or not is_the_users(callers.caller().f_code.co_filename):
        return original(tensor)
    with aten.without_function_modes(), watcher.unseen():
        own = watcher.numbers.hash_of(tensor) if watcher.numbers.is_made_of_sizes(tensor) else None
    return original(tensor) if own is None else own


def _varies(watcher: Watcher, tensor: torch.Tensor) -> bool:
    with aten.without_function_modes(), watcher.unseen():
        return watcher.is_tracing and watcher.changes(tensor)


def _set(
    watcher: Watcher, original: Callable[..., torch.Tensor], tensor: torch.Tensor, /, *args: object, **kwargs: object
) -> torch.Tensor:
    """The one write that no function mode sees."""
    if watcher.is_tracing and is_the_users(callers.caller().f_code.co_filename):
        with aten.without_function_modes(), watcher.unseen():
            watcher.writes.before(tensor)
    result = original(tensor, *args, **kwargs)
    if watcher.is_tracing and args and torch.is_storage(args[0]):  # as `torch.load` does
        with aten.without_function_modes(), watcher.unseen():
            _forget_the_traced_value(tensor)
    return result


def _forget_the_traced_value(tensor: torch.Tensor) -> None:
    """The tracer would go on with what the tensor has held before, and had better take it for a constant."""
    with private_torch.not_tracing():
        contents = tensor.detach()
    private_torch.set_traced_value(tensor, private_torch.value_of(contents))


def _doubt_a_type_test(watcher: Watcher, tensor: object) -> None:
    if not watcher.is_tracing:
        return
    with aten.without_function_modes(), watcher.unseen():
        if watcher.numbers.is_made_of_sizes(tensor):
            watcher.numbers.doubt_the_trace()


def _overhear_is_tensor(watcher: Watcher, original: Callable[[object], bool], given: object, /) -> bool:
    if is_the_users(callers.caller().f_code.co_filename):
        _doubt_a_type_test(watcher, given)
    return original(given)


def _check_a_tensor(original: Callable[..., None], error_type: type, cond: object, message: object) -> None:
    """`torch._check` takes only a bool, and in a trace a comparison of sizes is a tensor."""
    original(error_type, bool(cond) if is_size(cond) else cond, message)


def _call_with_other_weights(original: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    """torch refuses for the sake of torch.jit.trace, which records attributes. An export records only tensors."""
    patches = Patches()

    def deny_once(is_tracing: Callable[[], bool]) -> bool:
        patches.undo()
        return False

    patches.wrap(torch.jit, "is_tracing", deny_once)
    try:
        return original(*args, **kwargs)
    finally:
        patches.undo()


def _trace_stored_results(results: object, model: torch.nn.Module) -> None:
    """The tracer rejects a result that it has not seen yet, such as a loss of zero that the model keeps at hand."""
    returned = {id(each.item) for each in structure.tensors_in(results)}
    stored = [item for item in held(model) if id(item) in returned and isinstance(item, torch.Tensor)]
    loose_weights.enter(stored)
    for tensor in stored:
        private_torch.traced_value(tensor)  # which enters it as a constant


def describe_inputs(model: object, args: Sequence[object], names: Sequence[str], dynamic: DynamicAxes) -> probe.Inputs:
    """A traced graph takes the tensors and numbers of the call, and then the model's weights."""
    given = facts.leaves(args)
    stored = {}
    if isinstance(model, torch.nn.Module):
        stored = dict(enumerate(private_torch.state_of(model), start=len(given)))
    names_by_position = dict(enumerate(names))
    fed = {}
    for position, each in enumerate(given):
        if isinstance(each, torch.Tensor):
            name = names_by_position.get(position, "")
            fed[position] = _dynamic_axes_of(each, name, dynamic.get(name, {}))
        else:
            stored[position] = torch.tensor(each)
    return probe.Inputs(fed, stored)


def _dynamic_axes_of(tensor: torch.Tensor, name: str, axes: Mapping[int, str] | Sequence[int]) -> dict[int, str]:
    """Each name has the size in it, since people give one name to axes of different sizes too."""
    if not isinstance(axes, Mapping):
        axes = {axis: f"{name}[{axis}]" for axis in axes}
    valid = [axis for axis in axes if -tensor.dim() <= axis < tensor.dim()]
    return {axis % tensor.dim(): f"{axes[axis]}={tensor.size(axis)}" for axis in valid}


def _mend_losses(watcher: Watcher, run: Run) -> None:
    """Keep linked, or guard, each number that the trace has lost, if it changes with the input."""
    watcher.losses.match_constructors()
    # torch's own layers read sizes only to check them, or pass them on in a way that the tracer follows.
    relevant = [loss for loss in watcher.losses.found if loss.unlink or takes_numbers_for_the_user(loss.place.code)]
    in_doubt = [value for loss in relevant if not loss.guard for value in loss.values]
    varying: set[torch.Value] = set()
    if in_doubt:
        with private_torch.not_tracing():
            varying = watcher.trace.probe.varying(in_doubt)
    for loss in relevant:
        if loss.guard:
            loss.guard()
        elif varying.isdisjoint(loss.values):
            if loss.unlink:  # stock's graph stays
                loss.unlink()
        elif loss.unlink:
            run.on_fix(loss.operator, "the tracer fixes this size at the example's", loss.place.where)
        else:
            _assume_the_examples_numbers(loss, watcher, run)
    watcher.writes.fix_constants(watcher.trace.graph)


def _assume_the_examples_numbers(loss: Loss, watcher: Watcher, run: Run) -> None:
    for number in loss.numbers:
        with private_torch.not_tracing():
            example = number.detach().clone()
        condition = TracedCondition(watcher.trace, has_the_value(number, example), watcher.conditions)
        cause = f"{loss.operator} takes a number that changes with the input as a plain Python value"
        run.assume(Assumption(condition, loss.place.where, cause, loss.way_out))
