"""The builder for the dynamo exporter."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import onnxscript
import torch
from onnxscript import ir

from .._core import aten
from .._core.builder import Builder
from .._core.export import Export
from .._core.registry import DYNAMO
from .._core.value import ONNX_TYPES, TORCH_TYPES, Facts, Shape, Value
from .._ops.sampling.streams import Unfinished
from . import private_torch, programs


def recorder() -> Any:
    """What collects the nodes of the translation in progress."""
    return importlib.import_module("onnxscript.evaluator").default()


def discard(nodes: list[Any], start: int) -> None:
    """Forget what a failed translation recorded, except constants, which the exporter shares."""
    for node in nodes[start:]:
        if node.op_type != "Constant":
            for position in range(len(node.inputs)):
                node.replace_input_with(position, None)
            nodes.remove(node)


def _fake_facts(fake: Any) -> Facts:
    if isinstance(fake, torch.Tensor):
        return Facts(fake.dtype, tuple(size if isinstance(size, int) else None for size in fake.shape))
    if isinstance(fake, torch.SymInt):
        return Facts(torch.int64, ())
    return Facts()


def _with_outputs(node: ir.Node, count: int) -> Sequence[Any]:
    """Record `node` again. Older exporters give it one output for each in its schema, optional or variadic."""
    recording = recorder()
    outputs = [type(node.outputs[0])(recording.opset) for _ in range(count)]
    again = ir.Node(
        "", node.op_type, node.inputs, list(node.attributes.values()), outputs=outputs, version=node.version
    )
    discard(recording.nodes, recording.nodes.index(node))
    recording.nodes.append(again)
    return outputs


class Inspector(Builder):
    """Lets a fault be looked for on torch.export's fake tensors, before there is an ONNX graph."""

    exporter = DYNAMO

    def __init__(self, overload: Any, export: Export, opset: int) -> None:
        schema = aten.schema_of(overload)
        self.name = schema.name.replace("symbolics::", "aten::")
        self.export = export
        self.opset = opset
        self.results = [Facts()] * len(schema.returns)

    def _emit(self, op_type: str, inputs: list[Any], outputs: int, attributes: dict[str, Any]) -> Sequence[Any]:
        raise TypeError(f"the fault of {self.name} must not emit nodes")

    def _facts(self, raw: Any) -> Facts:
        return _fake_facts(raw)

    def bind(self, overload: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The call's arguments by name, as a lowering takes them."""

        def convert(given: Any) -> Any:
            if isinstance(given, (list, tuple)):
                return [convert(item) for item in given]
            is_value = isinstance(given, (ir.Value, torch.Tensor, torch.SymInt, torch.SymFloat))
            if not is_value:
                return given
            return self.wrap(given)

        arguments = {name: convert(each) for name, each in aten.named_arguments(overload, args, kwargs).items()}
        if "dtype" in arguments:
            code = arguments["dtype"]
            given = "dtype" in kwargs or len(args) > list(arguments).index("dtype")
            if given and code not in (None, -1):
                arguments["dtype"] = TORCH_TYPES.get(code, code)
            else:
                arguments["dtype"] = None
        return arguments


class DynamoBuilder(Inspector):
    def __init__(
        self, overload: Any, args: Sequence[Any], export: Export, position: private_torch.Position, draws: Unfinished
    ) -> None:
        super().__init__(overload, export, recorder().opset.version)
        self._position = position
        self._unfinished = draws
        fake = position.node.meta["val"]
        self.returns_many = isinstance(fake, (list, tuple))
        self.results = [_fake_facts(each) for each in aten.as_list(fake)]
        self._sources = {id(raw): source for raw, source in zip(args, position.node.args)}
        self.templates: dict[Any, Shape | None] = {}  # the shape of each draw, by its value

    def _emit(self, op_type: str, inputs: list[Any], outputs: int, attributes: dict[str, Any]) -> Sequence[Any]:
        attributes = {
            key: ir.tensor(each.numpy()) if isinstance(each, torch.Tensor) else each for key, each in attributes.items()
        }
        # The exporter counts a Split's outputs by an attribute that must not stay beside the sizes.
        if op_type == "Split" and len(inputs) > 1:
            count = {"num_outputs": outputs}
        else:
            count = {}
        made = getattr(onnxscript.values.Opset("", self.opset), op_type)(*inputs, **attributes, **count)
        if not isinstance(made, Sequence):
            made = [made]
        for name in count:
            del made[0].producer().attributes[name]
        if len(made) == outputs:
            return made
        return _with_outputs(made[0].producer(), outputs)

    def _emit_loop(
        self, limits: Any, carried: Sequence[Value], body: Callable[..., list[Any]], stacked: Sequence[Facts]
    ) -> Sequence[Any]:
        """The body's nodes are recorded as any others, and then moved into the Loop."""
        recording = recorder()
        start = len(recording.nodes)
        stem = f"{self._position.node.name}_loop_{len(recording.nodes)}"

        def typed(dtype: Any, rank: int | None, raw: Any = None) -> Any:
            if raw is None:
                raw = type(limits[0])(recording.opset)
            raw.dtype = ir.DataType(ONNX_TYPES[dtype])
            raw.shape = None if rank is None else ir.Shape([None] * rank)
            return raw

        kinds = [(torch.int64, 0), (torch.bool, 0), *((each.dtype, each.rank) for each in carried)]
        pieces = [(each.dtype, each.rank or 0) for each in stacked]
        inputs = [typed(*each) for each in kinds]
        outputs = [typed(*kind, raw) for kind, raw in zip((*kinds[1:], *pieces), body(*inputs))]
        nodes = recording.nodes[start:]
        recording.nodes[start:] = []
        for number, value in enumerate([*inputs, *(each for node in nodes for each in node.outputs)]):
            value.name = f"{stem}_{number}"
        graph = ir.AttrGraph("body", ir.Graph(inputs, outputs, nodes=nodes, name=stem))
        results = [typed(*each) for each in kinds[2:]] + [typed(dtype, rank + 1) for dtype, rank in pieces]
        raws = [*limits, *(each.raw for each in carried)]
        recording.nodes.append(ir.Node("", "Loop", raws, [graph], outputs=results, version=self.opset))
        return results

    def _facts(self, raw: Any) -> Facts:
        shape = None
        if raw.shape is not None:
            shape = tuple(size if isinstance(size, int) else None for size in raw.shape)
        return Facts(TORCH_TYPES.get(raw.dtype), shape)

    def _source(self, x: Value) -> torch.fx.Node | None:
        """The fx node of an argument."""
        source = self._sources.get(id(x.raw))
        if isinstance(source, torch.fx.Node):
            return source
        return None

    def is_used(self, output: int) -> bool:
        return not self.returns_many or any(user.args[1:] == (output,) for user in self._position.node.users)

    def place(self) -> str:
        return programs.where(self._position.node)

    def producer(self, x: Value) -> str:
        node = x.raw.producer()
        return "" if node is None else node.op_type

    def known_ints(self, x: Value) -> list[int | None] | None:
        fixed = x.raw.const_value
        if fixed is None or x.dtype != torch.int64:
            return None
        return fixed.numpy().reshape(-1).tolist()

    def known_number(self, x: Value) -> float | None:
        source = self._source(x)
        given = None
        if source and source.target is torch.ops.aten.scalar_tensor.default:
            given = source.args[0]
        if isinstance(given, (int, float)):
            return given
        return None

    def stored(self, x: Value) -> torch.Tensor | None:
        source = self._source(x)
        is_in_a_body = self._position.graph is not self._position.model.graph
        if source is None or is_in_a_body:
            return None
        return self._position.stored.get(source.name)

    def is_fixed(self, x: Value) -> bool:
        source = self._source(x)
        if source is None or self._position.graph is not self._position.model.graph:
            return False
        return programs.is_computed_from(source, self._position.stored)

    def is_nonnegative(self, x: Value) -> bool:
        fake = None
        source = self._source(x)
        if source:
            fake = source.meta["val"]
        return isinstance(fake, (int, torch.SymInt)) and private_torch.is_nonnegative(fake)

    def example_shape(self, x: Value) -> Shape | None:
        fake = None
        source = self._source(x)
        if source:
            fake = source.meta["val"]
        if not isinstance(fake, torch.Tensor):
            return None
        return tuple(map(private_torch.example_value, fake.shape))

    def sampled_sizes(self, x: Value, axis: int) -> list[tuple[int, int]]:
        source = self._source(x)
        if not source:
            return []
        before = source.meta["val"].shape[axis]
        after = self._position.node.meta["val"].shape[axis]
        return _sampled(before, after)

    def draw(self, kind: str, template: Value, dtype: torch.dtype) -> Value:
        """A placeholder for Finish or, with a translation table alone, the final nodes."""
        if self.export.will_finish:
            made = super().draw(kind, template, dtype)
            self.templates[made.raw] = template.shape
            return made
        graph = self._position.graph
        in_body = graph is not self._position.model.graph
        fed = (raw for raw in graph.inputs if (in_body or raw.name in self._position.fed) and raw.dtype in TORCH_TYPES)
        return self._unfinished.draw(self, kind, template, dtype, in_body, next(map(self.wrap, fed), None))


def _sampled(first: int | torch.SymInt, second: int | torch.SymInt) -> list[tuple[int, int]]:
    """Two dynamic sizes in the example, and with each of their axes larger. Empty if one comes from the data."""
    if not isinstance(first, torch.SymInt) or not isinstance(second, torch.SymInt):
        return []
    axes = {**aten.example_axes(first), **aten.example_axes(second)}
    example = {symbol: size for symbol, size in axes.items() if size is not None}
    if len(example) < len(axes):
        return []
    samples = [example]
    for symbol, size in example.items():
        samples += [{**example, symbol: larger} for larger in (size + 1, 2 * size - 1, 2 * size, 1024 * size)]
    first_at = private_torch.evaluator(private_torch.expression_of(first))
    second_at = private_torch.evaluator(private_torch.expression_of(second))
    return [(int(first_at(each)), int(second_at(each))) for each in samples]
