"""Everything that is hooked into the TorchScript exporter."""

from __future__ import annotations

import gc
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from onnxscript_ops._interface import Export, Host, Patches, aten, explain

from . import facts, locations, new_nodes, private_torch
from .capture import draw_order, optional_arguments, probe, python_floats, script_repairs, tracing, views
from .conversion import Conversion
from .recovery import rank_zero
from .recovery.example_sizes import ExampleSizes
from .symbolic import LOWEST_OPSET, Symbolics


@dataclass
class _Attempt:
    """One call of the exporter."""

    export: Export
    input_names: Sequence[str] = ()
    dynamic_axes: dict[str, Any] = field(default_factory=dict)


class TorchScriptHooks:
    """The exporter keeps its own state in globals and runs one export at a time, so these do too."""

    def __init__(self, host: Host) -> None:
        self._host, self._can_finish, self._is_float64_script = host, False, False
        self._traced_inputs: probe.Inputs | None = None
        self._attempt: _Attempt | None = None
        self._conversion: Conversion | None = None
        self._symbolics = Symbolics(self._current)

    def apply(self, patches: Patches) -> None:
        patches.on_undo(self._symbolics.unregister)
        self._symbolics.register(LOWEST_OPSET)
        self._can_finish = patches.hook(private_torch.EXPORT, self._export) and (
            patches.hook(private_torch.ADD_FUNCTIONS, self._add_functions)
            if private_torch.ADDS_FUNCTIONS
            else patches.hook(private_torch.SERIALIZE, self._serialize)
        )
        patches.hook(private_torch.CAPTURE_GRAPH, self._capture_graph)
        patches.hook(private_torch.TYPE_INPUTS, self._type_inputs)
        patches.hook(private_torch.REFUSE_NONE, self._refuse_none)
        patches.hook(private_torch.CONVERT_GRAPH, self._convert_graph)
        patches.hook(private_torch.REMOVE_MUTATION, self._remove_mutation)
        patches.hook(private_torch.CONVERT_NODE, self._convert_node)
        self._can_finish &= patches.hook(private_torch.CREATE_NODE, self._create_node)
        patches.hook(private_torch.ADD_NODE, self._add_node)

    def _export(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        is_standard = given.get("operator_export_type") in (None, torch.onnx.OperatorExportTypes.ONNX)
        export, outer = Export(self._host.settings(), self._can_finish, is_standard), self._attempt
        self._attempt = _Attempt(export, given.get("input_names") or (), given.get("dynamic_axes") or {})
        try:
            return original(*args, **kwargs)
        finally:
            self._attempt = outer

    def _finished(self, file: bytes, complete: Callable[[bytes], bytes] = bytes) -> bytes:
        import onnx

        if self._attempt is None or not self._attempt.export.will_finish:
            return complete(file)
        proto = onnx.load_from_string(file)
        # Without another domain there is no function to add, and the exporter need not parse the file a second time.
        if any(each.domain for each in proto.opset_import):
            proto = onnx.load_from_string(file := complete(file))
        finished = self._host.finish(proto, self._attempt.export)
        return file if finished is None else finished.SerializeToString()

    def _add_functions(self, original: Callable[..., Any], file: bytes, *args: Any, **kwargs: Any) -> bytes:
        return self._finished(file, lambda given: original(given, *args, **kwargs))

    def _serialize(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        file, *others = original(*args, **kwargs)
        return self._finished(file), *others

    def _this_attempt(self) -> _Attempt:
        """A library may call the exporter's inner steps by themselves, and then no file is finished."""
        return self._attempt or _Attempt(Export(self._host.settings()))

    def _current(self) -> Conversion:
        if self._conversion is None:  # reached only past the hook in `_convert_graph`
            self._conversion = Conversion(Export(self._host.settings()), self._host)
        return self._conversion

    def _capture_graph(self, original: Callable[..., Any], model: Any, args: Sequence[Any]) -> Any:
        self._traced_inputs = None
        if isinstance(model, (torch.jit.ScriptModule, torch.jit.ScriptFunction)):
            self._is_float64_script = python_floats.is_float64_model(model, args)
            private_torch.compile_script(model)
            return original(model, optional_arguments.with_defaults(model, args))
        attempt = self._this_attempt()
        inputs = tracing.describe_inputs(model, args, attempt.input_names, attempt.dynamic_axes)
        with tracing.watched(model, args, inputs, attempt.export, self._host):
            captured = original(model, args)
        self._traced_inputs = inputs
        return captured

    def _type_inputs(self, original: Callable[..., Any], graph: Any, tensors: Any, counts: Any, *flags: Any) -> Any:
        graph = graph.copy()  # a ScriptFunction's graph is the user's own
        script_repairs.repair(graph, self._is_float64_script)
        for reason in optional_arguments.bind(graph, counts):
            self._host.on_fix("Optional argument", reason, "")
        return original(graph, tensors, [count for count in counts if count], *flags)

    def _refuse_none(self, original: Callable[..., Any], args: Sequence[Any], flattened: Any) -> Any:
        return original([each for each in args if each is not None], flattened)

    def _convert_graph(self, original: Callable[..., Any], graph: Any, *args: Any, **kwargs: Any) -> Any:
        if aten.torch_version() < (2, 0):
            gc.collect()  # there, what a failed export has left behind can make the next one fail
        self._symbolics.register(private_torch.opset())
        attempt = self._this_attempt()
        conversion = self._conversion = Conversion(attempt.export, self._host, graph, self._traced_inputs)
        try:
            converted = _without_dead_loops(original(graph, *args, **kwargs))
            attempt.export.locate = locations.finder(converted)
            first = next(converted.inputs(), None)
            if conversion.has_own_draw and first is not None and None not in (found := facts.read(first)):
                attempt.export.spare_input = next(iter(attempt.input_names), first.debugName()), found
            return converted
        except Exception as error:
            node = conversion.node
            failed = (node.kind(), locations.of_node(node)) if node is not None else None
            explain(error, failed, _untranslated(graph), other_exporter="dynamo=True")
            raise
        finally:
            self._conversion = self._traced_inputs = None
            conversion.announce()

    def _remove_mutation(self, original: Callable[..., Any], graph: Any, *args: Any) -> None:
        if (conversion := self._conversion) is None:
            original(graph, *args)
            return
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
        if private_torch.opset() >= LOWEST_OPSET:
            new_nodes.after_symbolic(conversion, node, made if isinstance(made, Sequence) else [made])
        return made

    def _inside_a_symbolic(self) -> Conversion | None:
        conversion = self._conversion
        is_covered = conversion and conversion.node is not None and private_torch.opset() >= LOWEST_OPSET
        return conversion if is_covered else None

    def _add_node(self, original: Callable[..., Any], g: Any, op_type: str, *inputs: Any, **named: Any) -> Any:
        if op_type in rank_zero.PROMOTED and (conversion := self._inside_a_symbolic()):
            return rank_zero.add_node(conversion, original, g, op_type, *inputs, **named)
        return original(g, op_type, *inputs, **named)

    def _create_node(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        node = original(*args, **kwargs)
        if conversion := self._inside_a_symbolic():
            new_nodes.after_creation(conversion, node)
        return node


def _without_dead_loops(graph: Any) -> Any:
    """The exporter removes every unused node but a Loop."""
    for node in reversed(graph.findAllNodes("onnx::Loop")):
        if not node.hasUses():
            node.destroy()
    return graph


def _untranslated(graph: Any) -> list[str]:
    kinds = {node.kind() for node in facts.all_nodes(graph) if not node.kind().startswith("onnx::")}
    return [kind for kind in kinds if not private_torch.has_symbolic(kind.removesuffix("_"))]
