"""Everything that is hooked into the TorchScript exporter."""

from __future__ import annotations

import contextlib
import functools
import gc
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from onnxscript_ops._interface import (
    LOWEST_OPSET,
    TORCHSCRIPT_EXPORTER,
    Export,
    Exported,
    Host,
    Patches,
    UnsupportedError,
    aten,
    explain_a_node,
    formulas_are_available,
    lines_to_fill_in,
    telling_of_a_failure,
)

from . import attempts, facts, joined, locations, modes, new_nodes, private_torch
from .attempts import Attempt, HasBranches
from .conversion import Conversion
from .fallbacks import NeedsFormulas
from .graph import draw_order, in_place_operators, python_floats, views
from .recovery import rank_zero
from .recovery.example_sizes import ExampleSizes
from .script import evaluation, optional_arguments, script_repairs, state
from .symbolic import Symbolics
from .trace import paths, probe, tracing, ways
from .weights import LightFile

_LARGEST_READ = 1024  # elements of a weight
_COSTLY_TO_COPY = 2**24  # bytes of a file


class TorchScriptHooks:
    """The exporter keeps its own state in globals and runs one export at a time, so these do too."""

    def __init__(self, host: Host) -> None:
        self._host, self._can_finish, self._is_float64_script = host, False, False
        self._traced_inputs: probe.Inputs | None = None
        self._attempt: Attempt | None = None
        self._can_evaluate = False
        self._conversion: Conversion | None = None
        self._symbolics = Symbolics(self._current)

    def apply(self, patches: Patches) -> None:
        patches.on_undo(self._symbolics.unregister)
        self._symbolics.register(LOWEST_OPSET)
        self._can_finish = (
            patches.hook(private_torch.EXPORT, telling_of_a_failure(self._host)(self._export))
            and patches.hook(private_torch.SERIALIZE, self._serialize)
            and (not private_torch.ADDS_FUNCTIONS or patches.hook(private_torch.ADD_FUNCTIONS, self._add_functions))
        )
        self._can_evaluate = patches.hook(private_torch.CAPTURE_GRAPH, self._capture_graph) and patches.hook(
            private_torch.RUN_SCRIPT, self._run_script
        )
        patches.hook(private_torch.CHECK_AXES, _check_axes)
        patches.hook(private_torch.TYPE_INPUTS, self._type_inputs)
        patches.hook(private_torch.REFUSE_NONE, self._refuse_none)
        patches.hook(private_torch.CONVERT_GRAPH, self._convert_graph)
        patches.hook(private_torch.REMOVE_MUTATION, self._remove_mutation)
        patches.hook(private_torch.CONVERT_NODE, self._convert_node)
        self._can_finish &= patches.hook(private_torch.CREATE_NODE, self._create_node)
        patches.hook(private_torch.ADD_NODE, self._add_node)

    def _export(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        passed = tuple(given["args"]) if isinstance(given["args"], (tuple, list)) else (given["args"],)
        results = self._attempts(original, given, passed)
        training = modes.mode_during_the_export(given["model"], given.get("training"))
        self._host.on_export(Exported(given["model"], passed, {}, given["f"], given.get("input_names"), training))
        return results

    def _attempts(self, original: Callable[..., Any], given: dict[str, Any], passed: tuple[object, ...]) -> Any:
        is_standard = given.get("operator_export_type") in (None, torch.onnx.OperatorExportTypes.ONNX)
        has_keywords = bool(passed) and isinstance(passed[-1], dict)
        count = len(passed) - 1 if has_keywords else len(passed)
        training_layers = modes.layers_left_training(given["model"])

        def new(**options: Any) -> Attempt:
            export = Export(self._host.settings(), self._can_finish, is_standard)
            inputs = given.get("input_names") or (), given.get("dynamic_axes") or {}
            return Attempt(self._host, export, *inputs, count, training_layers=training_layers, **options)  # type: ignore[arg-type]

        def run(attempt: Attempt, **changed: object) -> Any:
            outer, self._attempt = self._attempt, attempt
            if call := attempt.call:
                changed.update(args=call.inputs, input_names=call.input_names, output_names=call.output_names)
            try:
                with _sparing_older_objects(), call.unpacked() if call else contextlib.nullcontext():
                    return original(**{**given, **changed})
            except HasBranches as found:
                found_paths = found.paths
            finally:
                self._attempt = outer
                attempt.muting.close()
                modes.keep_training(training_layers)
            return joined.export(found_paths, attempt, given, run)

        # torch 1.13 crashes on a copy of a graph that is made after a failed export.
        if attempts.is_script(given["model"]) and self._can_evaluate and aten.torch_version() >= (2, 0):
            # The target runtimes lack the sequences that the exporter makes of lists.
            return attempts.export_script(run, new, evaluates_first=self._host.settings().runtime is not None)
        users_call = ways.UsersCall(given) if ways.UsersCall.can_be_made(given["model"]) else None
        return attempts.export_trace(run, new, users_call)

    def _finished(self, file: bytes, complete: Callable[[bytes], bytes] = bytes) -> bytes:
        import onnx

        if (attempt := self._attempt) is None or attempt.path or not attempt.export.will_finish:
            return complete(file)
        light = attempt.light_file
        given = light.file if light else file
        completed, proto = given, onnx.load_from_string(given)
        if any(each.domain for each in proto.opset_import):  # otherwise there is no function to add
            completed = complete(given)
            proto = onnx.load_from_string(completed)
        if light:
            light.add_stubs(proto)
        finished = attempt.finish(proto, attempt.export)
        if finished is None and completed == given:
            return file
        proto = proto if finished is None else finished
        return light.whole(proto) if light else proto.SerializeToString()

    def _add_functions(self, original: Callable[..., Any], file: bytes, *args: Any, **kwargs: Any) -> bytes:
        return self._finished(file, lambda given: original(given, *args, **kwargs))

    def _serialize(self, original: Callable[..., Any], graph: Any, weights: Any, *args: Any, **kwargs: Any) -> Any:
        if self._attempt and (path := self._attempt.path):
            path.weights = weights
            path.named_places = {raw.debugName(): path.input_places.get(raw.unique(), -1) for raw in graph.inputs()}
            return original(graph, {}, *args, **kwargs)
        file, *others = original(graph, weights, *args, **kwargs)
        has_external_data = others[1]
        if self._attempt and len(file) > _COSTLY_TO_COPY and not has_external_data:
            large = {name: each for name, each in weights.items() if each.numel() > _LARGEST_READ}
            small = {name: each for name, each in weights.items() if name not in large}
            light = original(graph, small, *args, **kwargs)[0]
            self._attempt.light_file = LightFile(light, large, private_torch.lists_weights(args))
        return file if private_torch.ADDS_FUNCTIONS else self._finished(file), *others

    def _this_attempt(self) -> Attempt:
        """A library may call the exporter's inner steps by themselves, and then no file is finished."""
        return self._attempt or Attempt(self._host, Export(self._host.settings()))

    def _listener(self) -> Host:
        return self._attempt or self._host

    def _current(self) -> Conversion:
        if self._conversion is None:  # reached only past the hook in `_convert_graph`
            self._conversion = Conversion(Export(self._host.settings()), self._host)
        return self._conversion

    def _capture_graph(self, original: Callable[..., Any], model: Any, args: Sequence[Any]) -> Any:
        self._traced_inputs = None
        attempt = self._this_attempt()
        modes.keep_training(attempt.training_layers)
        if attempts.is_script(model):
            state.refuse_state(model, args, attempt.export)
            self._is_float64_script = python_floats.is_float64_model(model, args)
            private_torch.compile_script(model)
            if attempt.evaluates:
                return self._evaluated(attempt, model, args)
            return original(model, optional_arguments.with_defaults(model, args))
        if attempt.path:
            self._traced_inputs = attempt.path.trace.inputs
            return attempt.path.trace.keeping(attempt.path.conditions)
        if attempt.call:  # without the defaults that the exporter has added
            args = attempt.call.inputs
        inputs = tracing.describe_inputs(model, args, attempt.input_names, attempt.dynamic_axes)
        if isinstance(model, torch.nn.Module):
            captured = self._only_path(functools.partial(original, model), model, args, inputs, attempt)
        else:
            captured = original(model, args)
        self._traced_inputs = inputs
        return captured

    def _only_path(
        self, capture: Callable[..., Any], model: Any, args: Sequence[Any], inputs: probe.Inputs, attempt: Attempt
    ) -> paths.Graph:
        expected = None
        if attempt.users_call and attempt.call is None:
            expected = attempt.users_call.expected_results(attempt.export)
        attempt.is_tracing = True
        found = paths.find_paths(capture, model, args, inputs, attempt.fallbacks, attempt.export, self._listener())
        ways.require_results(found.example.captured.results, expected)
        attempt.is_tracing = False
        if found.must_be_joined and attempt.export.will_finish:
            raise HasBranches(found)
        if found.must_be_joined:
            found.give_up("only torch.onnx.export can join its paths", "Call that, and not the exporter's inner steps")
        return found.example.keeping(())

    def _evaluated(self, attempt: Attempt, model: Any, args: Sequence[Any]) -> Any:
        made = evaluation.evaluate(model, args, attempt.given, attempt.input_names, attempt.dynamic_axes)
        attempt.on_fix("script", "stock cannot follow its containers, or a path that is never taken", "")
        for where in made.left_out:
            attempt.on_fix("prim::If", "a branch that only raises is left out", where)
        script_repairs.repair(made.graph, self._is_float64_script, attempt.export)
        return made.graph, made.weights, None, None

    def _run_script(self, original: Callable[..., Any], model: Any, args: Sequence[Any]) -> Any:
        if not self._this_attempt().evaluates:
            return original(model, args)
        return tuple(evaluation.flattened(original(model, (*args, {}))))

    def _type_inputs(self, original: Callable[..., Any], graph: Any, tensors: Any, counts: Any, *flags: Any) -> Any:
        graph = graph.copy()  # a ScriptFunction's graph is the user's own
        script_repairs.repair(graph, self._is_float64_script, self._this_attempt().export)
        for reason in optional_arguments.bind(graph, counts):
            self._listener().on_fix("Optional argument", reason, "")
        return original(graph, tensors, [count for count in counts if count], *flags)

    def _refuse_none(self, original: Callable[..., Any], args: Sequence[Any], flattened: Any) -> Any:
        return original([each for each in args if each is not None], flattened)

    def _convert_graph(self, original: Callable[..., Any], graph: Any, *args: Any, **kwargs: Any) -> Any:
        if aten.torch_version() < (2, 0):
            gc.collect()  # there, what a failed export has left behind can make the next one fail
        self._symbolics.register(private_torch.opset())
        attempt = self._this_attempt()
        weights = kwargs.get("params_dict") or {}
        conversion = Conversion(attempt.export, self._listener(), graph, self._traced_inputs, weights)
        self._conversion = conversion
        if attempt.must_be_sound or conversion.is_traced:  # whose failure, and the graph after it, may be discarded
            attempt.muting.enter_context(private_torch.without_graph_dumps())
        try:
            converted = _without_dead_loops(original(graph, *args, **kwargs))
            attempt.muting.close()
            attempt.export.locate = locations.finder(converted)
            if attempt.path:
                attempt.path.input_places = {raw.unique(): place for place, raw in enumerate(converted.inputs())}
            first = next(converted.inputs(), None)
            if conversion.has_own_draw and first is not None and None not in (found := facts.read(first)):
                attempt.export.spare_input = next(iter(attempt.input_names), first.debugName()), found
            return converted
        except Exception as error:
            self._after_a_failure(error, conversion)
            raise
        finally:
            self._conversion = self._traced_inputs = None
            conversion.announce()

    def _after_a_failure(self, error: Exception, conversion: Conversion) -> None:
        """Starts another attempt if a formula may help. Otherwise it adds our note."""
        if (
            conversion.is_traced
            and self._attempt
            and self._attempt.fallbacks.learn_from_complex_values(conversion.graph)
        ):
            raise NeedsFormulas from None
        node, untranslated = conversion.node, _untranslated(conversion.graph)
        if node is None:
            return
        name = node.kind()
        takes_formulas = conversion.is_traced and formulas_are_available() and not isinstance(error, UnsupportedError)
        may_try_again = takes_formulas and private_torch.opset() >= LOWEST_OPSET
        if may_try_again and self._attempt and self._attempt.fallbacks.learn_from_failure(name, untranslated):
            raise NeedsFormulas from None
        target = private_torch.formula_target_of(node) if takes_formulas else None
        template = lines_to_fill_in(target) if target else ""
        explain_a_node(error, name, locations.of_node(node), untranslated, TORCHSCRIPT_EXPORTER, template)

    def _remove_mutation(self, original: Callable[..., Any], graph: Any, *args: Any) -> None:
        if (conversion := self._conversion) is None:
            original(graph, *args)
            return
        in_place_operators.rename(graph)
        views.keep_writes(graph, conversion)
        with draw_order.kept(graph, conversion.export) as conversion.sites:
            original(graph, *args)
        if conversion.inputs:
            conversion.example_sizes = ExampleSizes(graph, conversion.inputs)

    def _convert_node(
        self, original: Callable[..., Any], graph: Any, block: Any, node: Any, *args: Any, **kwargs: Any
    ) -> Any:
        conversion = self._current()
        outer, conversion.node = conversion.node, node
        made = original(graph, block, node, *args, **kwargs)
        conversion.node = outer  # on an error it stays, for the note
        new_nodes.after_symbolic(conversion, node, made if isinstance(made, Sequence) else [made])
        return made

    def _inside_a_symbolic(self) -> Conversion | None:
        conversion = self._conversion
        return conversion if conversion and conversion.node is not None else None

    def _add_node(self, original: Callable[..., Any], g: Any, op_type: str, *inputs: Any, **named: Any) -> Any:
        conversion = self._inside_a_symbolic()
        if op_type == "Slice" and conversion and (conversion.lowering or conversion.fixes):  # stock's own graph stays
            inputs = new_nodes.without_negative_axes(g, inputs)
        if op_type in rank_zero.PROMOTED and conversion:
            return rank_zero.add_node(conversion, original, g, op_type, *inputs, **named)
        return original(g, op_type, *inputs, **named)

    def _create_node(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        node = original(*args, **kwargs)
        if conversion := self._inside_a_symbolic():
            new_nodes.after_creation(conversion, node)
        return node


@contextlib.contextmanager
def _sparing_older_objects() -> Iterator[None]:
    """Our many small objects would set off full collections, each a tenth of a small export's time."""
    if gc.get_freeze_count() or aten.torch_version() < (2, 0):  # there, `_convert_graph` needs a full one
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def _check_axes(original: Callable[..., None], axes: object, model: object, *names: object) -> None:
    """The exporter takes any model with an attribute `graph` for a script, as an FX module has."""
    original(axes, model if attempts.is_script(model) else None, *names)


def _without_dead_loops(graph: Any) -> Any:
    """The exporter removes every unused node but a Loop."""
    for node in reversed(graph.findAllNodes("onnx::Loop")):
        if not node.hasUses():
            node.destroy()
    return graph


def _untranslated(graph: Any) -> list[str]:
    kinds = {node.kind() for node in facts.all_nodes(graph) if not node.kind().startswith("onnx::")}
    return [kind for kind in kinds if not private_torch.has_symbolic(kind.removesuffix("_"))]
