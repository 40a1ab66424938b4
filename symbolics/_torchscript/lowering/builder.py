"""The builder for the TorchScript exporter."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch

from onnxscript_ops._interface import LOWEST_OPSET, ONNX_TYPES, TORCHSCRIPT, Builder, Facts, Shape, Value

from .. import private_torch
from ..graph import facts, locations
from ..private_torch import GraphContext
from ..recovery import tensor_lists
from .conversion import Conversion

_ATTRIBUTE_SUFFIXES = {torch.Tensor: "t", str: "s", float: "f"}


class TorchScriptBuilder(Builder):
    exporter = TORCHSCRIPT

    def __init__(self, g: GraphContext, conversion: Conversion, inputs: Sequence[torch.Value] = ()) -> None:
        self._g = g
        self._conversion = conversion
        self._known = conversion.known
        self._arguments = inputs
        self.name = g.original_node.kind()
        self.opset = g.opset
        self.export = conversion.export
        self.keeps_training = private_torch.keeps_training()
        self.is_for_training = private_torch.is_for_training()
        self._outputs = facts.outputs_of(g.original_node)
        self.results = [facts.read(output) for output in self._outputs]
        self.unpacks_results = self._outputs == [] or self._outputs[0].type().kind() != "ListType"

    def _emit(
        self, op_type: str, inputs: list[torch.Value | None], outputs: int, attributes: dict[str, object]
    ) -> Sequence[torch.Value]:
        if self.opset < LOWEST_OPSET and not self._has_form(op_type, inputs, attributes):
            raise self.refuse(f"opset {self.opset} lacks this {op_type}", f"Use opset_version={LOWEST_OPSET} or higher")
        named = {f"{key}_{_ATTRIBUTE_SUFFIXES.get(type(each), 'i')}": each for key, each in attributes.items()}
        made = self._g.op(op_type, *(self.none() if raw is None else raw for raw in inputs), outputs=outputs, **named)
        if outputs > 1:
            return made
        return [made]

    def _has_form(self, op_type: str, inputs: list[torch.Value | None], attributes: dict[str, object]) -> bool:
        """Lowerings are written for later opsets, but many need nothing new."""
        import onnx

        try:
            schema = onnx.defs.get_schema(op_type, self.opset)
        except onnx.defs.SchemaError:
            return False
        if len(inputs) > schema.max_input or not attributes.keys() <= schema.attributes.keys():
            return False
        if not inputs or inputs[0] is None:
            return True
        dtype = facts.read(inputs[0]).dtype
        if dtype is None or dtype not in ONNX_TYPES:
            return True
        return f"tensor({onnx.TensorProto.DataType.Name(ONNX_TYPES[dtype]).lower()})" in schema.inputs[0].types

    def _emit_loop(
        self,
        limits: Sequence[torch.Value],
        carried: Sequence[Value],
        body: Callable[..., list[torch.Value]],
        stacked: Sequence[Facts],
    ) -> Sequence[torch.Value]:
        outer = self._g
        kinds = [Facts(each.dtype, each.shape and (None,) * len(each.shape)) for each in carried]
        node, self._g = private_torch.add_loop(
            outer, len(carried) + len(stacked), *limits, *(each.raw for each in carried)
        )
        try:
            block = self._g.block
            for each in (Facts(torch.int64, ()), Facts(torch.bool, ()), *kinds):
                facts.write(block.addInputToBlock(), each)  # type: ignore[attr-defined]
            for raw in body(*block.inputs()):
                block.registerOutput(raw)
        finally:
            self._g = outer
        stacks = [Facts(each.dtype, (None, *(each.shape or ()))) for each in stacked]
        for raw, each in zip(node.outputs(), (*kinds, *stacks)):
            facts.write(raw, each)
        return facts.outputs_of(node)

    def tensors_in(self, sequence: torch.Value) -> list[Value]:
        items = tensor_lists.elements(self._known, sequence)
        if not items:
            raise self.refuse(
                "the length of its list is not fixed at export", "Build the list without a loop, or trace"
            )
        return [self.wrap(raw) for raw in items]

    def none(self) -> torch.Value:
        raw = self._g.op("prim::Constant")
        raw.setType(private_torch.none_type())
        return raw

    def _facts(self, raw: torch.Value) -> Facts:
        return facts.read(raw)

    def place(self) -> str:
        return locations.of_node(self._g.original_node)

    def producer(self, x: Value) -> str:
        return x.raw.node().kind().removeprefix("onnx::")

    def is_used(self, output: int) -> bool:
        return output < len(self._outputs) and bool(self._outputs[output].uses())

    def known_ints(self, x: Value) -> list[int | None] | None:
        return self._known.ints(x.raw)

    def known_number(self, x: Value) -> float | None:
        value = facts.constant(x.raw)
        if isinstance(value, torch.Tensor) and value.dim() == 0:
            return value.item()
        return None

    def stored(self, x: Value) -> torch.Tensor | None:
        value = self._conversion.weights.get(x.raw.debugName(), facts.constant(x.raw))
        if isinstance(value, torch.Tensor):
            return value
        return None

    def is_fixed(self, x: Value) -> bool:
        return not self._known.descends(x.raw, self._conversion.varies)

    def is_nonnegative(self, x: Value) -> bool:
        return self._known.is_nonnegative(x.raw)

    def example_shape(self, x: Value) -> Shape | None:
        original = self._original_of(x)
        sizes = self._conversion.example_sizes
        if sizes and original is not None:
            return sizes.shape_of(original)
        return None

    def sampled_sizes(self, x: Value, axis: int) -> list[tuple[int, int]]:
        original = self._original_of(x)
        sizes = self._conversion.example_sizes
        if not sizes or original is None:
            return []
        return [(before[axis], after[axis]) for before, after in sizes.sampled_shapes(original, self._outputs[0])]

    def lasting_shapes(self, x: Value) -> tuple[Shape, Shape] | None:
        original = self._original_of(x)
        sizes = self._conversion.example_sizes
        if not sizes or original is None:
            return None
        before = sizes.lasting_facts(original).shape
        after = sizes.lasting_facts(self._outputs[0]).shape
        return None if before is None or after is None else (before, after)

    def _original_of(self, x: Value) -> torch.Value | None:
        pairs = zip(facts.inputs_of(self._g.original_node), self._arguments)
        return next((old for old, new in pairs if new is x.raw), None)

    def draw(self, kind: str, template: Value, dtype: torch.dtype) -> Value:
        conversion = self._conversion
        if not self.export.will_finish:
            in_body = self._g.block.owningNode() is not None
            return conversion.unfinished.draw(self, kind, template, dtype, in_body, None)
        conversion.template = template
        made = super().draw(kind, template, dtype)
        conversion.template = None
        conversion.has_own_draw = True
        return made
