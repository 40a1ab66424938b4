"""Everything that is hooked into the TorchScript exporter."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch

from onnxscript_ops import _private_torch as private_torch
from onnxscript_ops._export import Export, Settings
from onnxscript_ops._patching import Patches

from .._failure import explain
from .._report import Fix
from . import facts, inference, locations, optional_arguments, rank_zero, script_repairs, traced_sizes
from .conversion import Conversion
from .symbolic import LOWEST_OPSET, Symbolics


class TorchScriptHooks:
    """The exporter keeps its own state in globals and runs one export at a time, so these do too."""

    def __init__(self, settings: Callable[[], Settings], on_fix: Callable[[Fix], None]) -> None:
        self._settings, self._on_fix = settings, on_fix
        self._conversion: Conversion | None = None
        self._fixed_sizes: list[str] = []
        self._is_traced = False
        self._symbolics = Symbolics(self._current)

    def apply(self, patches: Patches) -> None:
        patches.on_undo(self._symbolics.unregister)
        self._symbolics.register(LOWEST_OPSET)
        for (module, name), wrapper, covers in (
            (private_torch.CAPTURE_GRAPH, self._capture_graph, "sizes that the tracer loses, and loaded scripts"),
            (private_torch.TYPE_INPUTS, self._type_inputs, "Optional arguments of scripted models"),
            (private_torch.REFUSE_NONE, self._refuse_none, "None arguments of scripted models"),
            (private_torch.CONVERT_GRAPH, self._convert_graph, "some operators above opset 11, and the report"),
            (private_torch.CONVERT_NODE, self._convert_node, "scripted shape arithmetic"),
            (private_torch.ADD_NODE, self._add_node, "float64 tensors of rank 0"),
            (private_torch.CREATE_NODE, self._create_node, "the recovery of ranks and sizes"),
        ):
            with patches.optional(f"{covers} on the TorchScript exporter"):
                patches.wrap(private_torch.torchscript_caller(module, name), name, wrapper)

    def _current(self) -> Conversion:
        if self._conversion is None:  # reached only past the hook in `_convert_graph`
            self._conversion = Conversion(Export(self._settings()), self._on_fix)
        return self._conversion

    def _capture_graph(self, original: Callable[..., Any], model: Any, args: Sequence[Any]) -> Any:
        self._fixed_sizes = []
        self._is_traced = not isinstance(model, (torch.jit.ScriptModule, torch.jit.ScriptFunction))
        if not self._is_traced:
            private_torch.compile_script(model)
            return original(model, optional_arguments.with_defaults(model, args))
        if not isinstance(model, torch.nn.Module):
            return original(model, args)
        patches = Patches()
        try:
            patches.wrap(torch.Tensor, "new", traced_sizes.traceable_new)
            patches.on_undo(model.register_forward_hook(self._after_traced_forward).remove)
            return original(model, args)
        finally:
            patches.undo()

    def _after_traced_forward(self, *_: Any) -> None:
        if graph := private_torch.graph_being_traced():
            restored, doubtful = traced_sizes.relink(graph)
            for node in restored:
                self._on_fix(Fix(node.kind(), "the tracer fixes this size at the example's", locations.of_node(node)))
            self._fixed_sizes = [f"{node.kind()} in {locations.of_node(node)}" for node in doubtful]

    def _type_inputs(self, original: Callable[..., Any], graph: Any, tensors: Any, counts: Any, *flags: Any) -> Any:
        graph = graph.copy()  # a ScriptFunction's graph is the user's own
        script_repairs.repair(graph)
        for reason in optional_arguments.bind(graph, counts):
            self._on_fix(Fix("Optional argument", reason, ""))
        return original(graph, tensors, [count for count in counts if count], *flags)

    def _refuse_none(self, original: Callable[..., Any], args: Sequence[Any], flattened: Any) -> Any:
        return original([each for each in args if each is not None], flattened)

    def _convert_graph(self, original: Callable[..., Any], graph: Any, *args: Any, **kwargs: Any) -> Any:
        self._symbolics.register(private_torch.torchscript_opset())
        dynamic_axes = inspect.signature(original).bind(graph, *args, **kwargs).arguments.get("dynamic_axes")
        conversion = Conversion(Export(self._settings()), self._on_fix, bool(dynamic_axes), self._is_traced)
        self._conversion = conversion
        if dynamic_axes and self._fixed_sizes:
            conversion.export.warn_once(
                "traced sizes",
                f"{self._fixed_sizes[0]}: a size reaches the tracer as a plain number, so the file keeps the "
                "example's. If it should vary, use torch.empty for a constructor, and a list for a pooling window.",
            )
        try:
            return _without_dead_loops(original(graph, *args, **kwargs))
        except Exception as error:
            node = conversion.node
            failed = (node.kind(), locations.of_node(node)) if node is not None else None
            explain(error, failed, _untranslated(graph), other_exporter="dynamo=True")
            raise
        finally:
            self._conversion, self._fixed_sizes = None, []
            conversion.finish()

    def _convert_node(
        self, original: Callable[..., Any], graph: Any, block: Any, node: Any, *args: Any, **kwargs: Any
    ) -> Any:
        conversion = self._current()
        outer, conversion.node = conversion.node, node
        made = original(graph, block, node, *args, **kwargs)
        conversion.node = outer  # on an error it stays, for the note
        if private_torch.torchscript_opset() >= LOWEST_OPSET:
            for old, new in zip(facts.outputs_of(node), made if isinstance(made, Sequence) else [made]):
                # The exporter turns some `a + b` on lists into a Concat that it takes for one number.
                joined = node.kind() == "onnx::Concat" and facts.read(old) == facts.Facts(torch.int64, ())
                if new is not None and facts.is_tensor(new) and (joined or facts.is_int_list(old.type())):
                    # Left as it is, the list's type would be copied over the tensor's.
                    conversion.retyped_lists.add(old)
                    facts.add(new, facts.Facts(torch.int64, (None,)))
                    old.setType(private_torch.tensor_type(None, None))
        return made

    def _inside_a_symbolic(self) -> Conversion | None:
        conversion = self._conversion
        is_covered = conversion and conversion.node is not None and private_torch.torchscript_opset() >= LOWEST_OPSET
        return conversion if is_covered else None

    def _add_node(self, original: Callable[..., Any], g: Any, op_type: str, *inputs: Any, **named: Any) -> Any:
        if op_type in rank_zero.PROMOTED and (conversion := self._inside_a_symbolic()):
            return rank_zero.add_node(conversion, original, g, op_type, *inputs, **named)
        return original(g, op_type, *inputs, **named)

    def _create_node(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        node, conversion = original(*args, **kwargs), self._inside_a_symbolic()
        if conversion is None:
            return node
        known = conversion.known
        found = inference.infer(known, node)
        for output in filter(facts.is_tensor, facts.outputs_of(node)):
            # Where a rank is missing, the exporter falls back on the traced example's sizes. Stock's
            # symbolics may need those, so they stay; but our lowerings must not take them for static.
            falls_back = not conversion.lowering and facts.shape_of(output) is None and _has_a_rank(conversion.node)
            if found and not falls_back:
                facts.add(output, found)
            if conversion.has_dynamic_axes and (falls_back or known.example_sized.intersection(facts.inputs_of(node))):
                known.example_sized.add(output)
        return node


def _has_a_rank(node: Any) -> bool:
    return any(facts.read(output).rank is not None for output in facts.outputs_of(node))


def _without_dead_loops(graph: Any) -> Any:
    """The exporter removes every unused node but a Loop."""
    for node in reversed(graph.findAllNodes("onnx::Loop")):
        if not node.hasUses():
            node.destroy()
    return graph


def _untranslated(graph: Any) -> list[str]:
    kinds = {node.kind() for node in facts.all_nodes(graph) if not node.kind().startswith("onnx::")}
    return [kind for kind in kinds if not private_torch.has_symbolic(kind.removesuffix("_"))]
