"""The builder for a graph that an exporter has translated. onnx-ir is slow to import, so that waits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from .builder import Builder
from .export import Export
from .value import ONNX_TYPES, TORCH_TYPES, Facts, Value

if TYPE_CHECKING:
    import onnx_ir as ir


class FileBuilder(Builder):
    """Adds its nodes to `graph` just before `place`, or at the end if that is None."""

    exporter = "Finish"

    def __init__(
        self, graph: ir.Graph, place: ir.Node | None, opset: int, export: Export, new_name: Callable[[str], str]
    ) -> None:
        self._graph = graph
        self._place = place
        self._new_name = new_name
        self.name = "a draw"
        self.opset = opset
        self.export = export

    def _emit(self, op_type: str, inputs: list[Any], outputs: int, attributes: dict[str, Any]) -> Sequence[Any]:
        import onnx_ir as ir

        attributes = {
            key: ir.tensor(each.numpy()) if isinstance(each, torch.Tensor) else each for key, each in attributes.items()
        }
        return self.add(ir.node(op_type, inputs, attributes, num_outputs=outputs))

    def _emit_loop(
        self,
        limits: Sequence[ir.Value],
        carried: Sequence[Value],
        body: Callable[..., list[ir.Value]],
        stacked: Sequence[Facts],
    ) -> Sequence[ir.Value]:
        import onnx_ir as ir

        def described(value: ir.Value, facts: Facts) -> ir.Value:
            assert facts.dtype is not None
            value.dtype = ir.DataType(ONNX_TYPES[facts.dtype])
            if facts.rank is None:
                value.shape = None
            else:
                value.shape = ir.Shape([None] * facts.rank)
            return value

        kinds = [Facts(torch.int64, ()), Facts(torch.bool, ()), *(Facts(each.dtype, each.shape) for each in carried)]
        inputs = [described(ir.Value(name=f"{self._new_name('symbolics')}/carried"), facts) for facts in kinds]
        graph = ir.Graph(inputs, [], nodes=[], name=self._new_name("symbolics"))
        outside = self._graph, self._place
        self._graph = graph
        self._place = None
        graph.outputs.extend(map(described, body(*inputs), [*kinds[1:], *stacked]))
        self._graph, self._place = outside
        loop_inputs = [*limits, *(each.raw for each in carried)]
        return self.add(ir.node("Loop", loop_inputs, {"body": graph}, num_outputs=len(graph.outputs) - 1))

    def add(self, node: ir.Node) -> Sequence[ir.Value]:
        """Name a node and its outputs, and put it at the builder's place."""
        # A node's name ends in its type, which is how tract tells RandomNormalLike from RandomNormal.
        node.name = f"{self._new_name('symbolics')}/{node.op_type}"
        for position, output in enumerate(node.outputs):
            output.name = f"{node.name}_{position}"
        if self._place is None:
            self._graph.append(node)
        else:
            self._graph.insert_before(self._place, node)
        return node.outputs

    def name_node(self, x: Value, name: str) -> None:
        x.raw.producer().name = name

    def _facts(self, raw: Any) -> Facts:
        shape = None
        if raw.shape is not None:
            shape = tuple(size if isinstance(size, int) else None for size in raw.shape)
        return Facts(TORCH_TYPES.get(raw.dtype), shape)
