"""The translation table: for each aten overload, a function that picks stock's translation or our lowering."""

from __future__ import annotations

import functools
import importlib
import inspect
import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Union

import torch
from onnxscript import ir

from .._core import aten
from .._core.errors import ExportWarning, UnsupportedError, summarize
from .._core.export import Export, Host
from .._core.registry import DYNAMO, Operator, operators
from .._core.settings import Settings
from .._core.value import Value
from .._formulas import sized_operators
from .._formulas.private_torch import Overload
from .._ops.sampling.streams import Unfinished
from . import private_torch, programs
from .builder import DynamoBuilder, Inspector, discard, recorder

Entry = Callable[..., object]  # of a translation table
Outputs = Union[ir.Value, Sequence[ir.Value]]


class Translator:
    """Translates for one `export` of a `host`, or, as a table used alone, for any number of exports."""

    def __init__(self, settings: Settings, export: Export | None = None, host: Host | None = None) -> None:
        self._settings = settings
        self._export = export
        self._host = host
        self._current = threading.local()  # has the `model` being built, and its `state`
        sized_operators.define()
        self._operators = _declared(takes_complex=False)
        self._for_complex = _declared(takes_complex=True)

    def table(self) -> dict[Overload, Entry]:
        return {overload: self._entry(overload, operator) for overload, operator in self._operators.items()}

    def table_for_complex_arguments(self) -> dict[Overload, Entry]:
        return {overload: self._entry(overload, operator) for overload, operator in self._for_complex.items()}

    def export(self) -> Export:
        """A table used alone gets a new one each time."""
        return self._export or Export(self._settings)

    def report(self, operator: str, reason: str, where: str) -> None:
        if self._host:
            self.export().report(self._host, operator, reason, where)

    @staticmethod
    def has_made(entry: object) -> bool:
        return hasattr(entry, "translator")

    def needs_fix(self, overload: Overload, opset: int, args: Sequence[object], kwargs: dict[str, object]) -> bool:
        """Whether stock's graph for this call has a fault. The arguments are stand-ins, and nothing is emitted."""
        b = Inspector(overload, self.export(), opset)
        return self._operators[overload].find_fault(b, b.bind(overload, args, kwargs)) is not None

    def _state_of(self, model: ir.Model) -> tuple[Export, Unfinished]:
        """A table used alone is not told when an export begins, but sees that the model is another."""
        if getattr(self._current, "model", None) is not model:
            self._current.model = model
            self._current.state = self.export(), Unfinished(self._settings)
        return self._current.state

    def _entry(self, overload: Overload, operator: Operator) -> Entry:
        """The function that stands for an overload in the translation table."""

        def translate(*args: object, **kwargs: object) -> Outputs:
            return self._translate(_Call(overload, operator, args, kwargs))

        # Older exporters skip an entry whose signature they cannot match, and match an empty one.
        # torch 2.6 reads the first of these, and later versions the second.
        vars(translate).update(signature=(), __signature__=inspect.Signature())
        translate.__annotations__ = {}  # torch would take them for ONNX types, and log a warning for each entry
        vars(translate).update(translator=self)  # which is how the repairs find it
        translate.__name__ = f"symbolics_{overload.__name__.replace('.', '_')}"
        return translate

    def _translate(self, call: _Call) -> Outputs:
        position = private_torch.position()
        if position is None:
            return _without_position(call)
        export, unfinished = self._state_of(position.model)
        b = DynamoBuilder(call.overload, call.args, export, position, unfinished)
        count_before = len(recorder().nodes)
        outputs = self._stocks_or_ours(b, call, position.node)
        if call.operator.draws and export.will_finish:
            _mark_draws(b, recorder().nodes[count_before:], position.node)
        return outputs

    def _stocks_or_ours(self, b: DynamoBuilder, call: _Call, node: torch.fx.Node) -> Outputs:
        """Ours where stock's graph has a fault, or where stock has none or raises."""
        arguments = b.bind(call.overload, call.args, call.kwargs)
        fault = call.operator.find_fault(b, arguments)
        stock = private_torch.stock_translation(call.overload, b.opset, node, call.operator.takes_complex)

        def ours(reason: str) -> Outputs:
            made = call.operator.lower(b, arguments)
            self.report(b.name, reason, programs.where(node))
            return _as_outputs(b, made)

        if stock is None:
            return ours(fault or "stock has no translation")
        stocks = functools.partial(call.translated_by, stock)
        if fault is None:
            count_before = len(recorder().nodes)
            try:
                return stocks()
            except Exception as error:
                fault = summarize(error)
                discard(recorder().nodes, count_before)
        return b.export.ours_or_stocks(functools.partial(ours, fault), stocks)


@dataclass(frozen=True)
class _Call:
    """Of one entry of the table."""

    overload: Overload
    operator: Operator
    args: Sequence[object]
    kwargs: dict[str, object]

    def translated_by(self, stock: Callable[..., Outputs]) -> Outputs:
        outputs = stock(*self.args, **self.kwargs)
        # On torch 2.6, onnxscript's batch norm returns a tuple in place of its first output.
        if isinstance(outputs, Sequence) and any(isinstance(each, Sequence) for each in outputs):
            raise TypeError("its outputs are malformed")
        return outputs


def _declared(takes_complex: bool) -> dict[Overload, Operator]:
    found = {}
    for operator in operators(DYNAMO):
        if operator.takes_complex == takes_complex:
            overloads = filter(None, map(resolve, operator.overloads))
            found.update(dict.fromkeys(overloads, operator))
    return found


def resolve(name: str) -> Overload | None:
    """The overload, unless this torch lacks it or torch.export rewrites it for changing its input."""
    namespace, _, name = name.rpartition("::")
    if namespace in ("_operator", "builtins", "torch"):  # arithmetic on sizes
        return getattr(importlib.import_module(namespace), name, None)
    packet_name, _, overload_name = name.partition(".")
    packet = getattr(getattr(torch.ops, namespace or "aten"), packet_name, None)
    overload = getattr(packet, overload_name or "default", None)
    if overload is None or aten.schema_of(overload).is_mutable:
        return None
    return overload


def _without_position(call: _Call) -> Outputs:
    """A later exporter may no longer show where it is, and our lowerings need that."""
    cause = f"symbolics does not know the dynamo exporter of torch {torch.__version__}"
    stock = private_torch.stock_translation(call.overload, recorder().opset.version)
    if stock is None:
        raise UnsupportedError(f"{call.overload} cannot be exported: {cause}. Use dynamo=False, or an earlier torch.")
    warnings.warn(f"{cause}, and leaves its operators to PyTorch.", ExportWarning, stacklevel=1)
    return stock(*call.args, **call.kwargs)


def _mark_draws(b: DynamoBuilder, new_nodes: Sequence[ir.Node], origin: torch.fx.Node) -> None:
    """Tell Finish, through each random node's seed, which of the model's draws it is."""
    for node in new_nodes:
        if node.op_type.startswith("Random"):
            site = programs.claim_site(origin, b.export)
            shape = b.templates.get(node.outputs[0], b.results[0].shape)
            node.attributes["seed"] = ir.AttrFloat32("seed", b.export.mark(site, shape))


def _as_outputs(b: DynamoBuilder, made: Value | Sequence[Value | None]) -> Outputs:
    """A lowering's results, in the number that the exporter expects."""
    if not isinstance(made, Sequence):
        made = [made]
    outputs = [_own_output(b, each) for each in made]
    if b.returns_many:
        return outputs[: len(b.results)]
    return outputs[0]


def _own_output(b: DynamoBuilder, made: Value | None) -> ir.Value:
    """The exporter renames and retypes each output, so it must be a new value. None is an unused one."""
    if made is None:
        return ir.Value()
    if made.raw.producer() in recorder().nodes and b.producer(made) != "Constant":
        return made.raw
    return b.op("Identity", made).raw
