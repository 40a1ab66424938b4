"""The translation table: for each aten overload, a function that picks stock's translation or our lowering."""

from __future__ import annotations

import importlib
import inspect
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from onnxscript import ir

from .._core import aten
from .._core.errors import ExportWarning, UnsupportedError, summarize
from .._core.export import Export, Host
from .._core.registry import DYNAMO, Operator, operators
from .._core.settings import Settings
from .._core.value import Value
from .._formulas import sized_operators
from .._ops.sampling.streams import Unfinished
from . import private_torch, programs
from .builder import DynamoBuilder, Inspector, discard, recorder


class Translator:
    """Translates for one `export` of a `host`, or, as a table used alone, for any number of exports."""

    def __init__(self, settings: Settings, export: Export | None = None, host: Host | None = None) -> None:
        self._settings, self._export, self._host = settings, export, host
        self._current = threading.local()
        sized_operators.define()
        declared = [(resolve(name), operator) for operator in operators(DYNAMO) for name in operator.overloads]
        self._operators, self._for_complex = (
            {overload: operator for overload, operator in declared if overload and operator.takes_complex == wanted}
            for wanted in (False, True)
        )

    def table(self) -> dict[Any, Callable[..., Any]]:
        return {overload: self._entry(overload, operator) for overload, operator in self._operators.items()}

    def table_for_complex_arguments(self) -> dict[Any, Callable[..., Any]]:
        return {overload: self._entry(overload, operator) for overload, operator in self._for_complex.items()}

    def export(self) -> Export:
        return self._export or Export(self._settings)

    def report(self, operator: str, reason: str, where: str) -> None:
        if self._host:
            self.export().report(self._host, operator, reason, where)

    @staticmethod
    def has_made(entry: object) -> bool:
        return hasattr(entry, "translator")

    def needs_fix(self, overload: Any, opset: int, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        b = Inspector(overload, self.export(), opset)
        return self._operators[overload].find_fault(b, b.bind(overload, args, kwargs)) is not None

    def _state_of(self, model: Any) -> tuple[Export, Unfinished]:
        if getattr(self._current, "model", None) is not model:
            self._current.model = model
            self._current.state = self.export(), Unfinished(self._settings)
        return self._current.state

    def _entry(self, overload: Any, operator: Operator) -> Callable[..., Any]:
        def translate(*args: Any, **kwargs: Any) -> Any:
            return self._translate(overload, operator, args, kwargs)

        # Older exporters skip an entry whose signature they cannot match, and match an empty one.
        # torch 2.6 reads the first of these, and later versions the second.
        vars(translate).update(signature=(), __signature__=inspect.Signature())
        vars(translate).update(translator=self)  # which is how the repairs find it
        translate.__name__ = f"symbolics_{overload.__name__.replace('.', '_')}"
        return translate

    def _translate(self, overload: Any, operator: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        position = private_torch.position()
        if position is None:
            return _without_position(overload, args, kwargs)
        export, unfinished = self._state_of(position.model)
        b = DynamoBuilder(overload, args, export, position, unfinished)
        before = len(recorder().nodes)
        made = self._stock_or_ours(b, overload, operator, position.node, args, kwargs)
        if operator.draws and export.will_finish:
            for node in recorder().nodes[before:]:
                if node.op_type.startswith("Random"):
                    site = programs.claim_site(position.node, export)
                    shape = b.templates.get(node.outputs[0], b.results[0].shape)
                    node.attributes["seed"] = ir.AttrFloat32("seed", export.mark(site, shape))
        return made

    def _stock_or_ours(
        self,
        b: DynamoBuilder,
        overload: Any,
        operator: Operator,
        node: Any,
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> Any:
        arguments = b.bind(overload, args, kwargs)
        reason, recorded = operator.find_fault(b, arguments), recorder().nodes
        stock = private_torch.stock_translation(overload, b.opset, node, operator.takes_complex)
        if reason is None and stock:
            before = len(recorded)
            try:
                return _well_formed(stock(*args, **kwargs))
            except Exception as error:
                reason = summarize(error)
                discard(recorded, before)

        def ours() -> Any:
            made = operator.lower(b, arguments)
            self.report(b.name, reason or "stock has no translation", programs.where(node))
            outputs = [_own_output(b, each, recorded) for each in (made if isinstance(made, Sequence) else [made])]
            return outputs[: len(b.results)] if b.returns_many else outputs[0]

        return b.export.ours_or_stocks(ours, lambda: _well_formed(stock(*args, **kwargs))) if stock else ours()


def _well_formed(made: Any) -> Any:
    """On torch 2.6, onnxscript's batch norm returns a tuple in place of its first output."""
    if isinstance(made, Sequence) and any(isinstance(each, Sequence) for each in made):
        raise TypeError("its outputs are malformed")
    return made


def _without_position(overload: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    cause = f"symbolics does not know the dynamo exporter of torch {torch.__version__}"
    stock = private_torch.stock_translation(overload, recorder().opset.version)
    if stock is None:
        raise UnsupportedError(f"{overload} cannot be exported: {cause}. Use dynamo=False, or an earlier torch.")
    warnings.warn(f"{cause}, and leaves its operators to PyTorch.", ExportWarning, stacklevel=1)
    return stock(*args, **kwargs)


def resolve(name: str) -> Any:
    """The overload, unless this torch lacks it or torch.export rewrites it for changing its input."""
    namespace, _, name = name.rpartition("::")
    if namespace in ("_operator", "builtins", "torch"):
        return getattr(importlib.import_module(namespace), name, None)
    packet, _, overload = name.partition(".")
    found = getattr(getattr(getattr(torch.ops, namespace or "aten"), packet, None), overload or "default", None)
    return None if found is None or aten.schema_of(found).is_mutable else found


def _own_output(b: DynamoBuilder, made: Value | None, recorded: list[Any]) -> Any:
    """The exporter renames and retypes each output, so it must be a new value. None is an unused one."""
    if made is None:
        return ir.Value()
    is_new = made.raw.producer() in recorded and b.producer(made) != "Constant"
    return made.raw if is_new else b.op("Identity", made).raw
