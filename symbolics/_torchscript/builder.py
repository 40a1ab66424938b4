"""The builder for the TorchScript exporter."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from onnxscript_ops import _private_torch as private_torch
from onnxscript_ops._builder import Builder
from onnxscript_ops._table import TORCHSCRIPT
from onnxscript_ops._value import Facts, Shape, Value

from . import facts
from .conversion import Conversion

_ATTRIBUTE_SUFFIXES = {torch.Tensor: "t", str: "s", float: "f"}


class TorchScriptBuilder(Builder):
    exporter = TORCHSCRIPT

    def __init__(self, g: Any, conversion: Conversion) -> None:
        self._g, self._known = g, conversion.known
        self.name, self.opset, self.export = g.original_node.kind(), g.opset, conversion.export
        self.in_subgraph = g.block.owningNode() is not None
        self.keeps_training = private_torch.torchscript_keeps_training()
        self._outputs = facts.outputs_of(g.original_node)
        self.results = [facts.read(output) for output in self._outputs]
        self.unpacks_results = self._outputs == [] or self._outputs[0].type().kind() != "ListType"

    def _emit(self, op_type: str, inputs: list[Any], outputs: int, attributes: dict[str, Any]) -> Sequence[Any]:
        named = {f"{key}_{_ATTRIBUTE_SUFFIXES.get(type(each), 'i')}": each for key, each in attributes.items()}
        made = self._g.op(op_type, *(self.none() if raw is None else raw for raw in inputs), outputs=outputs, **named)
        return made if outputs > 1 else [made]

    def none(self) -> Any:
        raw = self._g.op("prim::Constant")
        raw.setType(private_torch.none_type())
        return raw

    def _facts(self, raw: Any) -> Facts:
        return self._known.of(raw)

    def _producer(self, raw: Any) -> tuple[str, Iterable[Any]]:
        return raw.node().kind().removeprefix("onnx::"), facts.inputs_of(raw.node())

    def _first_input(self) -> Any:
        return next((raw for raw in self._g.graph.inputs() if facts.is_tensor(raw)), None)

    def earlier_nodes(self) -> Iterable[tuple[str, Iterable[Value]]]:
        nodes = self._g.block.nodes()
        return ((node.kind().removeprefix("onnx::"), map(self.wrap, facts.inputs_of(node))) for node in nodes)

    def is_used(self, output: int) -> bool:
        return output < len(self._outputs) and bool(self._outputs[output].uses())

    def known_ints(self, value: Value) -> list[int | None] | None:
        return self._known.ints(value.raw)

    def is_literal(self, argument: int) -> bool:
        return self._g.original_node.inputsAt(argument).node().kind().endswith("::Constant")

    def traced_shape(self, argument: int) -> Shape | None:
        is_traced = all(result.shape is not None and None not in result.shape for result in self.results)
        return facts.read(self._g.original_node.inputsAt(argument)).shape if is_traced else None
