"""The builder for the dynamo exporter, and the translation table made with it."""

from __future__ import annotations

import importlib
import inspect
import itertools
import threading
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import onnxscript
import torch
from onnxscript import ir

from . import _private_torch as private_torch
from . import _sized_twins
from ._builder import Builder
from ._export import Export, ExportWarning, Settings, UnsupportedError, summarize
from ._table import DYNAMO, Operator, operators
from ._value import TORCH_TYPES, Facts, Value

# Called with the operator, the reason and the fx node of each fix.
OnFix = Callable[[str, str, torch.fx.Node], None]


def _recorder() -> Any:
    """What collects the nodes of the translation in progress."""
    return importlib.import_module("onnxscript.evaluator").default()


def _fake_facts(fake: Any) -> Facts:
    if isinstance(fake, torch.Tensor):
        return Facts(fake.dtype, tuple(size if isinstance(size, int) else None for size in fake.shape))
    return Facts(torch.int64, ()) if isinstance(fake, torch.SymInt) else Facts()


def _with_outputs(node: ir.Node, count: int) -> Sequence[Any]:
    """Record `node` again. Older exporters give it one output for each in its schema, optional or variadic."""
    recorder = _recorder()
    outputs = [type(node.outputs[0])(recorder.opset) for _ in range(count)]
    again = ir.Node(
        "", node.op_type, node.inputs, list(node.attributes.values()), outputs=outputs, version=node.version
    )
    _discard(recorder.nodes, recorder.nodes.index(node))
    recorder.nodes.append(again)
    return outputs


class _DynamoBuilder(Builder):
    exporter = DYNAMO

    def __init__(self, name: str, export: Export, position: private_torch.DynamoPosition) -> None:
        self.name, self.export, self._position = name, export, position
        self.opset = _recorder().opset.version
        self.in_subgraph = position.graph is not position.model.graph
        fake = position.node.meta["val"]
        self.returns_many = isinstance(fake, (list, tuple))
        self.results = [_fake_facts(each) for each in (fake if self.returns_many else [fake])]

    def _emit(self, op_type: str, inputs: list[Any], outputs: int, attributes: dict[str, Any]) -> Sequence[Any]:
        attributes = {
            key: ir.tensor(each.numpy()) if isinstance(each, torch.Tensor) else each for key, each in attributes.items()
        }
        made = getattr(onnxscript.values.Opset("", self.opset), op_type)(*inputs, **attributes)
        made = made if isinstance(made, Sequence) else [made]
        return made if len(made) == outputs else _with_outputs(made[0].producer(), outputs)

    def _facts(self, raw: Any) -> Facts:
        shape = None if raw.shape is None else tuple(size if isinstance(size, int) else None for size in raw.shape)
        return Facts(TORCH_TYPES.get(raw.dtype), shape)

    def _producer(self, raw: Any) -> tuple[str, Iterable[Any]]:
        node = raw.producer()
        return ("", ()) if node is None else (node.op_type, node.inputs)

    def _first_input(self) -> Any:
        # Parameters, buffers and constants are inputs too at this stage.
        fed = (raw for raw in self._position.graph.inputs if not raw.name.startswith(("p_", "b_", "c_")))
        return next((raw for raw in fed if raw.shape and raw.dtype in TORCH_TYPES), None)

    def earlier_nodes(self) -> Iterable[tuple[str, Iterable[Value]]]:
        nodes = itertools.chain(self._position.graph, _recorder().nodes)
        return ((node.op_type, (self.wrap(raw) for raw in node.inputs if raw is not None)) for node in nodes)

    def is_used(self, output: int) -> bool:
        return not self.returns_many or any(user.args[1:] == (output,) for user in self._position.node.users)

    def example_number(self, argument: int) -> int | None:
        given: Any = self._position.node.args[argument]
        number = private_torch.example_value(given.meta["val"] if isinstance(given, torch.fx.Node) else given)
        return number if isinstance(number, int) else None

    def literal_float(self, argument: int) -> float | None:
        given: Any = self._position.node.args[argument]
        if isinstance(given, torch.fx.Node) and given.target is torch.ops.aten.scalar_tensor.default:
            given = given.args[0]
        return given if isinstance(given, float) else None


class _Inspector(_DynamoBuilder):
    """Lets a fault be looked for on torch.export's fake tensors, before there is an ONNX graph."""

    def __init__(self, overload: Any, export: Export, opset: int) -> None:
        schema = private_torch.schema_of(overload)
        self.name, self.export, self.opset = schema.name, export, opset
        self.in_subgraph = True  # not known yet, and this is the cautious answer
        self.results = [Facts()] * len(schema.returns)

    def _facts(self, raw: Any) -> Facts:
        return _fake_facts(raw)


def _bind(b: Builder, overload: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    def convert(given: Any) -> Any:
        if isinstance(given, (list, tuple)):
            return [convert(item) for item in given]
        return b.wrap(given) if isinstance(given, (ir.Value, torch.Tensor, torch.SymInt)) else given

    arguments = {}
    for position, parameter in enumerate(private_torch.schema_of(overload).arguments):
        if parameter.name == "dtype":
            code = args[position] if position < len(args) else kwargs.get("dtype")
            arguments["dtype"] = None if code in (None, -1) else TORCH_TYPES.get(code, code)
        elif position < len(args):
            arguments[parameter.name] = convert(args[position])
        else:
            arguments[parameter.name] = convert(kwargs.get(parameter.name, parameter.default_value))
    return arguments


class Translator:
    """Translates for any number of exports; each starts with fresh seeds."""

    def __init__(self, settings: Settings, on_fix: OnFix | None = None) -> None:
        self._settings, self._on_fix = settings, on_fix
        self._current = threading.local()
        _sized_twins.define()
        self._operators = {
            overload: operator
            for operator in operators(DYNAMO)
            for overload in map(_resolve, operator.overloads)
            if overload is not None
        }

    def table(self) -> dict[Any, Callable[..., Any]]:
        return {overload: self._entry(overload, operator) for overload, operator in self._operators.items()}

    def needs_fix(self, overload: Any, opset: int, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        b = _Inspector(overload, Export(self._settings), opset)
        return self._operators[overload].find_fault(b, _bind(b, overload, args, kwargs)) is not None

    def _export_of(self, model: Any) -> Export:
        if getattr(self._current, "model", None) is not model:
            self._current.model, self._current.export = model, Export(self._settings)
        return self._current.export

    def _entry(self, overload: Any, operator: Operator) -> Callable[..., Any]:
        def translate(*args: Any, **kwargs: Any) -> Any:
            return self._translate(overload, operator, args, kwargs)

        # Older exporters skip an entry whose signature they cannot match, and match an empty one.
        # torch 2.6 reads the first of these, and later versions the second.
        vars(translate).update(signature=(), __signature__=inspect.Signature())
        translate.__name__ = f"symbolics_{overload.__name__.replace('.', '_')}"
        return translate

    def _translate(self, overload: Any, operator: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        position = private_torch.dynamo_position()
        if position is None:
            return _without_position(overload, args, kwargs)
        name = private_torch.schema_of(overload).name.replace("symbolics::", "aten::")
        b = _DynamoBuilder(name, self._export_of(position.model), position)
        arguments = _bind(b, overload, args, kwargs)
        reason = operator.find_fault(b, arguments)
        recorded = _recorder().nodes
        if reason is None and (stock := private_torch.stock_translation(overload, b.opset, position.node)):
            before = len(recorded)
            try:
                return _well_formed(stock(*args, **kwargs))
            except Exception as error:
                reason = summarize(error)
                _discard(recorded, before)

        made = operator.lower(b, arguments)
        if self._on_fix:
            self._on_fix(b.name, reason or "stock has no translation", position.node)
        outputs = [_own_output(b, each, recorded) for each in (made if isinstance(made, Sequence) else [made])]
        return outputs[: len(b.results)] if b.returns_many else outputs[0]


def _well_formed(made: Any) -> Any:
    """On torch 2.6, onnxscript's batch norm returns a tuple in place of its first output."""
    if isinstance(made, Sequence) and any(isinstance(each, Sequence) for each in made):
        raise TypeError("its outputs are malformed")
    return made


def _without_position(overload: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    cause = f"symbolics does not know the dynamo exporter of torch {torch.__version__}"
    stock = private_torch.stock_translation(overload, _recorder().opset.version)
    if stock is None:
        raise UnsupportedError(f"{overload} cannot be exported: {cause}. Use dynamo=False, or an earlier torch.")
    warnings.warn(f"{cause}, and leaves its operators to PyTorch.", ExportWarning, stacklevel=1)
    return stock(*args, **kwargs)


def _resolve(name: str) -> Any:
    """The overload, unless this torch lacks it or torch.export rewrites it for changing its input."""
    namespace, _, name = name.rpartition("::")
    if namespace == "_operator":
        return getattr(importlib.import_module("operator"), name)
    packet, _, overload = name.partition(".")
    found = getattr(getattr(getattr(torch.ops, namespace or "aten"), packet, None), overload or "default", None)
    return None if found is None or private_torch.schema_of(found).is_mutable else found


def _discard(nodes: list[Any], start: int) -> None:
    """Forget what a failed translation recorded, except constants, which the exporter shares."""
    for node in nodes[start:]:
        if node.op_type != "Constant":
            for position in range(len(node.inputs)):
                node.replace_input_with(position, None)
            nodes.remove(node)


def _own_output(b: Builder, made: Value | None, recorded: list[Any]) -> Any:
    """The exporter renames and retypes each output, so it must be a new value. None is an unused one."""
    if made is None:
        return ir.Value()
    return made.raw if made.raw.producer() in recorded else b.op("Identity", made).raw
