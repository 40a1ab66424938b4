"""The hooks in the exporter's second half, which turns a graph's nodes into ONNX."""

from __future__ import annotations

import gc
from collections.abc import Callable, Mapping, Sequence

import torch

from onnxscript_ops._interface import (
    LOWEST_OPSET,
    TORCHSCRIPT_EXPORTER,
    Patches,
    UnsupportedError,
    aten,
    explain_a_node,
    formulas_are_available,
    lines_to_fill_in,
)

from . import private_torch
from .attempt import Attempt, Current
from .capture_hooks import CaptureHooks
from .graph import draw_order, facts, hidden_casts, in_place_operators, indexed_writes, locations, packed_layers, views
from .lowering import folding, new_nodes, placement, rank_zero
from .lowering.conversion import Conversion
from .lowering.symbolic import Symbolics
from .private_torch import GraphContext, Made
from .recovery.example_sizes import ExampleSizes
from .trace.fallbacks import TraceAgain

_AXES_ARE_INPUTS_FROM = 18


class ConversionHooks:
    def __init__(self, current: Current, capture: CaptureHooks) -> None:
        self._current = current
        self._capture = capture
        self._conversion: Conversion | None = None
        self._symbolics = Symbolics(self._this_conversion)
        self.can_mark_draws = False

    def apply(self, patches: Patches) -> None:
        patches.on_undo(self._symbolics.unregister)
        self._symbolics.register(LOWEST_OPSET)
        patches.hook(private_torch.CONVERT_GRAPH, self._convert_graph)
        patches.hook(private_torch.REMOVE_MUTATION, self._remove_mutation)
        patches.hook(private_torch.PEEPHOLE, self._peephole)
        patches.hook(private_torch.FOLD_CONSTANTS, self._fold_constants)
        patches.hook(private_torch.CONVERT_NODE, self._convert_node)
        self.can_mark_draws = patches.hook(private_torch.CREATE_NODE, self._create_node)
        patches.hook(private_torch.ADD_NODE, self._add_node)

    def _this_conversion(self) -> Conversion:
        if self._conversion is None:  # a library has called a symbolic by itself
            host = self._current.or_a_bare_one().host
            self._conversion = Conversion.by_itself(host)
        return self._conversion

    # The whole graph

    def _convert_graph(
        self, original: Callable[..., torch.Graph], graph: torch.Graph, *args: object, **kwargs: object
    ) -> torch.Graph:
        """Around the exporter's step from torch's graph to ONNX nodes, which is one `Conversion`."""
        if aten.torch_version() < (2, 0):
            gc.collect()  # there, what a failed export has left behind can make the next one fail
        self._symbolics.register(private_torch.opset())
        attempt = self._current.or_a_bare_one()
        conversion = Conversion(attempt.export, self._current.listener, self._capture.traced_inputs)
        weights = kwargs.get("params_dict")
        if isinstance(weights, Mapping):
            conversion.weights = conversion.known.weights = weights
        self._conversion = conversion
        if attempt.must_be_sound or conversion.is_traced:  # whose failure, and the graph after it, may be discarded
            attempt.muting.enter_context(private_torch.without_graph_dumps())
        try:
            with placement.with_constants_on_the_cpu():
                converted = original(graph, *args, **kwargs)
        except Exception as error:
            self._after_a_failure(error, graph, conversion)
            raise
        finally:
            self._conversion = self._capture.traced_inputs = None
            conversion.announce()
        attempt.muting.close()
        may_trace_again = conversion.is_traced and attempt is self._current.attempt and attempt.export.is_standard_onnx
        if may_trace_again and packed_layers.has_packing_left(converted) and attempt.fallbacks.learn_from_packing():
            raise TraceAgain
        _remove_dead_loops(converted)
        _note_for_finish(converted, conversion, attempt)
        return converted

    def _after_a_failure(self, error: Exception, graph: torch.Graph, conversion: Conversion) -> None:
        """Starts another attempt if a formula may help. Otherwise it adds our note."""
        attempt = self._current.attempt
        if attempt and conversion.is_traced and attempt.fallbacks.learn_from_complex_values(graph):
            raise TraceAgain from None
        node = conversion.node
        if node is None:
            return
        untranslated = _untranslated(graph)
        template = ""
        if conversion.is_traced and formulas_are_available() and not isinstance(error, UnsupportedError):
            may_try_again = private_torch.opset() >= LOWEST_OPSET
            if attempt and may_try_again and attempt.fallbacks.learn_from_failure(node.kind(), untranslated):
                raise TraceAgain from None
            target = private_torch.formula_target_of(node)
            if target is not None:
                template = lines_to_fill_in(target)
        explain_a_node(error, node.kind(), locations.of_node(node), untranslated, TORCHSCRIPT_EXPORTER, template)

    def _remove_mutation(self, original: Callable[..., None], graph: torch.Graph, *args: object) -> None:
        """The exporter's pass that replaces in-place operators. It is the last to see the program's own order."""
        conversion = self._conversion
        if conversion is None:
            original(graph, *args)
            return
        in_place_operators.rename(graph)
        if conversion.is_traced:
            for node in hidden_casts.spell_out(graph):
                conversion.record(node, "autocast casts inside this operator, where a trace does not see it")
        for write in in_place_operators.keep_dtypes(graph):
            conversion.record(write, "stock changes the dtype of the tensor that is written to")
        for write in views.keep_writes(graph, conversion.is_traced, conversion.export):
            conversion.record(write, "stock loses a write through a view")
        if private_torch.opset() >= LOWEST_OPSET:
            indexed_writes.take_over(graph, conversion.inputs, self._is_in_a_joined_path())
        with draw_order.kept(graph, conversion.export) as conversion.sites:
            original(graph, *args)
        if conversion.inputs:
            conversion.example_sizes = ExampleSizes(graph, conversion.inputs)

    def _peephole(self, original: Callable[..., None], graph: torch.Graph, *args: object) -> None:
        """The exporter's pass over the ONNX nodes, which among other things takes out the packing of sequences."""
        if self._conversion is not None:
            for layer in packed_layers.give_unused_steps_a_reader(graph):
                self._conversion.record(layer, "stock fails where only the last state is used")
        original(graph, *args)

    def _fold_constants(
        self,
        original: Callable[..., Mapping[str, torch.Tensor]],
        graph: torch.Graph,
        weights: Mapping[str, torch.Tensor],
        *args: object,
    ) -> Mapping[str, torch.Tensor]:
        """The exporter's pass fails on tensors of two devices. Copying all weights has a cost, so that comes second."""
        attempt = self._current.attempt
        if attempt is None or attempt.users_call is None:
            return original(graph, weights, *args)
        if attempt.fallbacks.folds_on_the_cpu:
            return original(graph, placement.moved_to_the_cpu(graph, weights), *args)
        try:
            return original(graph, weights, *args)
        except RuntimeError:
            if placement.is_all_on_the_cpu(graph, weights):
                raise
            attempt.fallbacks.folds_on_the_cpu = True
            raise TraceAgain from None

    # One node of the graph

    def _convert_node(
        self,
        original: Callable[..., Made | None],
        graph: torch.Graph,
        block: torch.Block,
        node: torch.Node,
        inputs: Sequence[torch.Value],
        *args: object,
        **kwargs: object,
    ) -> Made | None:
        """Around the translation of one node."""
        conversion = self._this_conversion()
        outer = conversion.node
        conversion.node = node
        made = original(graph, block, node, inputs, *args, **kwargs)
        context = conversion.context
        conversion.context = None  # torch 1.13 fails if its handle on the graph outlives this call
        if context is not None and context.original_node is node and isinstance(made, torch.Value):
            made = rank_zero.without_a_new_axis(conversion, context, inputs, made)
        conversion.node = outer  # on an error it stays, for the note
        new_values = made if isinstance(made, Sequence) else [made]
        new_nodes.after_symbolic(conversion, node, new_values)
        return made

    # One new ONNX node

    def _inside_a_symbolic(self) -> Conversion | None:
        if self._conversion is None or self._conversion.node is None:
            return None
        return self._conversion

    def _is_in_a_joined_path(self) -> bool:
        """Whose graph is not stock's anyway."""
        return self._current.attempt is not None and self._current.attempt.path is not None

    def _add_node(
        self, original: Callable[..., torch.Value], g: GraphContext, op_type: str, *inputs: object, **named: object
    ) -> torch.Value:
        """Around `g.op`, with which a symbolic adds an ONNX node."""
        conversion = self._inside_a_symbolic()
        if conversion is None:
            return original(g, op_type, *inputs, **named)
        conversion.context = g
        if op_type in rank_zero.PROMOTED:
            return rank_zero.add_node(conversion, original, g, op_type, *inputs, **named)
        mended = folding.add_node(conversion, g, op_type, inputs, named)
        if mended is not None:
            return mended
        if op_type == "Slice" and (conversion.lowering or conversion.fixes):  # stock's own graph stays
            inputs = new_nodes.without_negative_axes(g, inputs)
        if op_type.startswith("Reduce") and "axes_i" in named and g.opset >= _AXES_ARE_INPUTS_FROM:
            conversion.record_once(g.original_node, "stock gives a reduction its axes as for an older opset")
            inputs = *inputs, g.op("Constant", value_t=torch.tensor(named.pop("axes_i")))
        if "allowzero_i" in named and self._is_in_a_joined_path() and g.original_node.kind() == "aten::index_put":
            named["allowzero_i"] = 1  # a round of a loop may write to an empty slice
        return original(g, op_type, *inputs, **named)

    def _create_node(self, original: Callable[..., torch.Node], *args: object, **kwargs: object) -> torch.Node:
        node = original(*args, **kwargs)
        conversion = self._inside_a_symbolic()
        if conversion is not None:
            new_nodes.after_creation(conversion, node)
        return node


def _remove_dead_loops(graph: torch.Graph) -> None:
    """The exporter removes every unused node but a Loop."""
    for node in reversed(facts.nodes_of_kind(graph, "onnx::Loop")):
        if not node.hasUses():
            node.destroy()


def _note_for_finish(converted: torch.Graph, conversion: Conversion, attempt: Attempt) -> None:
    """What the file will no longer tell."""
    attempt.export.locate = locations.finder(converted)
    inputs = list(converted.inputs())
    if attempt.path:
        attempt.path.input_places = {value.unique(): place for place, value in enumerate(inputs)}
    if conversion.has_own_draw and inputs:
        known = facts.read(inputs[0])
        if known.dtype is not None and known.shape is not None:
            name = next(iter(attempt.input_names), inputs[0].debugName())
            attempt.export.spare_input = name, known


def _untranslated(graph: torch.Graph) -> list[str]:
    """The kinds of the graph's nodes that have no symbolic."""
    kinds = {node.kind() for node in facts.all_nodes(graph) if not node.kind().startswith("onnx::")}
    return [kind for kind in kinds if not private_torch.has_symbolic(kind.removesuffix("_"))]
