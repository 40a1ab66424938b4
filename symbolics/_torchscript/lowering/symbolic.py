"""Turning the table into registered symbolics that defer to the user's own, then to stock's."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Sequence

import torch

from onnxscript_ops._interface import (
    LOWEST_OPSET,
    TORCHSCRIPT,
    Harmless,
    Operator,
    UnsupportedError,
    add_note,
    aten,
    operators,
    summarize,
)

from .. import private_torch
from ..private_torch import GraphContext, Made, Symbolic
from . import arguments, structure
from .arguments import Parameter
from .builder import TorchScriptBuilder
from .conversion import Conversion

_BASE_OPSET = 9
_TOO_OLD = f"symbolics fixes this only from opset {LOWEST_OPSET}. Export with opset_version={LOWEST_OPSET} or higher"


@functools.cache
def _declared() -> dict[str, list[tuple[str, Operator]]]:
    """The overloads by the name that the exporter looks up, which drops one trailing underscore."""
    found: dict[str, list[tuple[str, Operator]]] = {}
    for operator in operators(TORCHSCRIPT):
        for overload in operator.overloads:
            # Another library may be imported later.
            if "::" in overload or arguments.parameters_of(overload) is not None:
                name = overload.partition(".")[0].removesuffix("_")
                qualified = name if "::" in name else f"aten::{name}"
                found.setdefault(qualified, []).append((overload, operator))
    return found


@functools.cache
def _candidates(name: str) -> list[tuple[list[Parameter], Operator]]:
    return [(arguments.parameters_of(overload) or [], operator) for overload, operator in _declared()[name]]


class Symbolics:
    def __init__(self, conversion: Callable[[], Conversion]) -> None:
        self._conversion = conversion
        self._ours = {name: self._make(name) for name in (*_declared(), *structure.SYMBOLICS)}

    def register(self, opset: int) -> None:
        """Take each operator's slot for `opset`, unless the user has. The highest slot up to the target wins."""
        for name, symbolic in self._ours.items():
            if opset >= _BASE_OPSET and opset not in private_torch.custom_symbolics(name):
                torch.onnx.register_custom_op_symbolic(name, symbolic, opset)

    def unregister(self) -> None:
        for name, symbolic in self._ours.items():
            for opset, registered in list(private_torch.custom_symbolics(name).items()):
                if registered is symbolic:
                    torch.onnx.unregister_custom_op_symbolic(name, opset)
            private_torch.forget_if_unused(name)

    def _without_us(self, name: str, opset: int) -> tuple[Symbolic, bool]:
        """The symbolic that would have run, and whether it is the user's."""
        theirs = {at: each for at, each in private_torch.custom_symbolics(name).items() if each is not self._ours[name]}
        merged = {**private_torch.stock_symbolics(name), **theirs}
        highest = max((at for at in merged if at <= opset), default=None)
        if highest is None:
            return functools.partial(_missing, name), False
        return merged[highest], highest in theirs

    def _make(self, name: str) -> Symbolic:
        """The symbolic that we register for `name`. It steps aside for one of the user's."""

        def symbolic(g: GraphContext, *inputs: torch.Value, **attributes: object) -> Made:
            other, is_the_users = self._without_us(name, g.opset)
            if is_the_users:
                return other(g, *inputs, **attributes)
            if name in _declared():
                other = functools.partial(_translate, self._conversion(), name, other)
            if name not in structure.SYMBOLICS or g.opset < LOWEST_OPSET:
                return other(g, *inputs, **attributes)
            return structure.SYMBOLICS[name](self._conversion(), other, g, *inputs, **attributes)

        symbolic.__annotations__ = {}  # older torch takes the first for a class, which ours is not at run time
        setattr(symbolic, private_torch.OURS, True)
        return symbolic


def _missing(name: str, g: GraphContext, *inputs: torch.Value, **attributes: object) -> Made:
    raise private_torch.unsupported_operator_error(name, g.opset)


def _translate(
    conversion: Conversion, name: str, stock: Symbolic, g: GraphContext, /, *inputs: torch.Value, **attributes: object
) -> Made:
    for parameters, operator in _candidates(name):
        if arguments.matches(conversion, parameters, g.original_node, inputs):
            as_stock = functools.partial(stock, g, *inputs, **attributes)
            return _Translation(conversion, g, inputs, parameters, operator).stocks_or_ours(as_stock)
    return stock(g, *inputs, **attributes)


class _Translation:
    """Of one aten node for which we have a lowering."""

    def __init__(
        self,
        conversion: Conversion,
        g: GraphContext,
        inputs: Sequence[torch.Value],
        parameters: list[Parameter],
        operator: Operator,
    ) -> None:
        self._conversion = conversion
        self._g = g
        self._node = g.original_node
        self._inputs = inputs
        self._parameters = parameters
        self._operator = operator
        self._b = TorchScriptBuilder(g, conversion, inputs)

    def stocks_or_ours(self, stock: Callable[[], Made]) -> Made:
        """Ours where stock's graph has a fault, or where stock raises."""
        b = self._b
        fault = self._operator.find_fault(b, self._arguments(self._operator.fault_arguments))
        if fault is not None and b.opset >= LOWEST_OPSET:
            return b.export.ours_or_stocks(functools.partial(self._lower, fault), stock)
        if fault is not None and not isinstance(fault, Harmless):
            try:
                return self._lower(fault)  # many lowerings need nothing of the later opsets
            except UnsupportedError:
                b.refuse_if_strict(fault, _TOO_OLD)
        return self._stocks_unless_it_raises(stock)

    def _stocks_unless_it_raises(self, stock: Callable[[], Made]) -> Made:
        """PyTorch's translation, or ours if that raises. If ours refuses too, PyTorch's error is the one shown."""
        try:
            return stock()
        except Exception as error:
            if self._b.opset < LOWEST_OPSET:
                add_note(error, f"{_TOO_OLD}.")
                raise
            is_missing = isinstance(error, torch.onnx.errors.UnsupportedOperatorError)
            try:
                if is_missing:
                    return self._lower("stock has no translation")
                return self._lower(summarize(error))
            except UnsupportedError as refusal:
                add_note(error, f"symbolics: {refusal}")
            raise

    def _arguments(self, names: Container[str] | None) -> dict[str, object]:
        return arguments.bind(self._b, self._parameters, self._node, self._inputs, names)

    def _lower(self, reason: str) -> Made:
        """Run our lowering, and give its results in the form that the exporter expects."""
        b = self._b
        self._conversion.lowering = True
        try:
            made = self._operator.lower(b, arguments.as_scalars(b, self._parameters, self._arguments(None)))
        finally:
            self._conversion.lowering = False
        self._conversion.record(self._node, reason)
        is_a_list = isinstance(made, Sequence)
        outputs = [each and each.raw for each in aten.as_list(made)]  # None is an unused one
        if is_a_list and not b.unpacks_results:
            return self._g.op("prim::ListConstruct", *outputs).setType(self._node.output().type())
        if len(b.results) == 1:
            return outputs[0]
        return outputs[: len(b.results)]
