"""The hooks in the exporter's first half, which gets a graph from a trace or a script."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

import torch

from onnxscript_ops._interface import Patches

from . import modes, private_torch
from .attempt import Attempt, Current, HasBranches
from .graph import facts, probe, python_floats
from .private_torch import Model, Script
from .script import evaluation, optional_arguments, script_repairs, state
from .trace import paths, tracing, ways
from .trace.fallbacks import SizesAs
from .trace.paths import Graph


class CaptureHooks:
    def __init__(self, current: Current) -> None:
        self._current = current
        self._is_float64_script = False
        self.can_evaluate = False  # a script
        self.traced_inputs: probe.Inputs | None = None  # of the last graph, if that is a trace

    def apply(self, patches: Patches) -> None:
        self.can_evaluate = patches.hook(private_torch.CAPTURE_GRAPH, self._capture_graph)
        self.can_evaluate = self.can_evaluate and patches.hook(private_torch.RUN_SCRIPT, self._run_script)
        patches.hook(private_torch.CHECK_AXES, _check_axes)
        patches.hook(private_torch.MARK_AXES, _mark_axes)
        patches.hook(private_torch.TYPE_INPUTS, self._type_inputs)
        patches.hook(private_torch.REFUSE_NONE, _refuse_none)

    def _capture_graph(self, original: Callable[..., Graph], model: Model, args: Sequence[object]) -> Graph:
        """In place of the exporter's step from a model to a graph. Raises `HasBranches` for several paths."""
        self.traced_inputs = None
        attempt = self._current.or_a_bare_one()
        modes.keep_training(attempt.training_layers)
        if private_torch.is_script(model):
            return self._capture_script(original, model, args, attempt)
        if attempt.path:  # which has been traced already
            self.traced_inputs = attempt.path.trace.inputs
            return attempt.path.trace.keeping(attempt.path.conditions)
        if attempt.call:  # without the defaults that the exporter has added
            args = attempt.call.inputs
        inputs = tracing.describe_inputs(model, args, attempt.input_names, attempt.dynamic_axes)
        if isinstance(model, torch.nn.Module):
            captured = self._only_path(functools.partial(original, model), model, args, inputs, attempt)
        else:
            captured = original(model, args)
        self.traced_inputs = inputs
        return captured

    # Traces

    def _only_path(
        self,
        capture: Callable[[Sequence[object]], Graph],
        model: torch.nn.Module,
        args: Sequence[object],
        inputs: probe.Inputs,
        attempt: Attempt,
    ) -> Graph:
        """Raises `HasBranches` if the model has more than one."""
        expected = None
        users = attempt.users_call
        # `isinstance(n, int)` is false for a tensor, be that a size or a default that the exporter has added.
        has_added_numbers = users and users.leaves_out_numbers and attempt.call is None
        has_our_sizes = attempt.fallbacks.sizes is SizesAs.NUMBERS  # whose shape `torch.Tensor` takes for its elements
        if users and (has_added_numbers or has_our_sizes or attempt.fallbacks.tests_types_at):
            expected = users.eager_results(attempt.export)
        attempt.is_tracing = True
        found = paths.find_paths(
            capture, model, args, inputs, attempt.fallbacks, attempt.export, self._current.listener
        )
        if attempt.fallbacks.has_a_doubtful_side:
            raise ways.Mistraced
        ways.require_results(found.example.captured.results, expected)
        attempt.is_tracing = False
        if found.must_be_joined and attempt.export.will_finish:
            raise HasBranches(found)
        if found.must_be_joined:
            found.give_up("only torch.onnx.export can join its paths", "Call that, and not the exporter's inner steps")
        return found.example.keeping(())

    # Scripts

    def _capture_script(
        self, original: Callable[..., Graph], model: Script, args: Sequence[object], attempt: Attempt
    ) -> Graph:
        """The script's graph as the exporter makes it or, in a later attempt, as our evaluator writes it."""
        state.refuse_state(model, args, attempt.export)
        self._is_float64_script = python_floats.is_float64_model(model, args)
        private_torch.compile_script(model)
        if not attempt.evaluates:
            return original(model, optional_arguments.with_defaults(model, args))

        made = evaluation.evaluate(model, args, attempt.positional_count, attempt.input_names, attempt.dynamic_axes)
        attempt.on_fix("script", "stock cannot follow its containers, or a path that is never taken", "")
        for where in made.left_out:
            attempt.on_fix("prim::If", "a branch that only raises is left out", where)
        script_repairs.repair(made.graph, self._is_float64_script, attempt.export)
        return Graph(made.graph, made.weights, results=None)

    def _run_script(self, original: Callable[..., object], model: Script, args: Sequence[object]) -> object:
        """For the example's outputs. An evaluated graph gives each tensor in a container as one."""
        if not self._current.or_a_bare_one().evaluates:
            return original(model, args)
        return tuple(evaluation.flattened(original(model, (*args, {}))))

    def _type_inputs(
        self,
        original: Callable[..., torch.Graph],
        graph: torch.Graph,
        tensors: Sequence[torch.Tensor],
        tensors_per_input: Sequence[int],
        *flags: bool,
    ) -> torch.Graph:
        """The last step at which a script that is not evaluated still has all its statements."""
        graph = graph.copy()  # a ScriptFunction's graph is the user's own
        script_repairs.repair(graph, self._is_float64_script, self._current.or_a_bare_one().export)
        for reason in optional_arguments.bind(graph, tensors_per_input):
            self._current.listener.on_fix("Optional argument", reason, "")
        return original(graph, tensors, [count for count in tensors_per_input if count], *flags)


def _refuse_none(original: Callable[..., None], args: Sequence[object], flattened: Sequence[torch.Tensor]) -> None:
    """The exporter refuses a script's None arguments, which `_type_inputs` makes constants."""
    original([each for each in args if each is not None], flattened)


def _check_axes(original: Callable[..., None], axes: object, model: object, *names: object) -> None:
    """The exporter takes any model with an attribute `graph` for a script, as an FX module has."""
    script = model if private_torch.is_script(model) else None
    original(axes, script, *names)


def _mark_axes(
    original: Callable[..., None], graph: torch.Graph, axes: Mapping[str, Mapping[int, str]], names: Sequence[str]
) -> None:
    """The exporter writes outside an input's shape for an axis that is counted from the end."""
    from_the_start = dict(axes)
    for name, given in zip(names, graph.inputs()):
        rank = facts.read(given).rank
        if name in axes and rank:
            from_the_start[name] = {_from_the_start(axis, rank): label for axis, label in axes[name].items()}
    original(graph, from_the_start, names)


def _from_the_start(axis: int, rank: int) -> int:
    if axis < -rank:
        raise ValueError(f"dynamic_axes has the axis {axis} for an input of rank {rank}")
    return axis + rank if axis < 0 else axis
