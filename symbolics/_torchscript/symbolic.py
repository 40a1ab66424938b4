"""Turning the table into registered symbolics that defer to the user's own, then to stock's."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from onnxscript_ops._interface import (
    LOWEST_OPSET,
    TORCHSCRIPT,
    Harmless,
    Operator,
    UnsupportedError,
    add_note,
    operators,
    summarize,
)

from . import arguments, private_torch
from .arguments import Parameter
from .builder import TorchScriptBuilder
from .conversion import Conversion
from .recovery import structure

_BASE_OPSET = 9


@functools.cache
def _declared() -> dict[str, list[tuple[str, Operator]]]:
    """The overloads by the name that the exporter looks up, which drops one trailing underscore."""
    found: dict[str, list[tuple[str, Operator]]] = {}
    for operator in operators(TORCHSCRIPT):
        for overload in operator.overloads:
            # Another library may be imported later.
            if "::" in overload or arguments.parameters_of(overload) is not None:
                name = overload.partition(".")[0].removesuffix("_")
                found.setdefault(name if "::" in name else f"aten::{name}", []).append((overload, operator))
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

    def _without_us(self, name: str, opset: int) -> tuple[Callable[..., Any] | None, bool]:
        """The symbolic that would have run, and whether it is the user's."""
        theirs = {at: each for at, each in private_torch.custom_symbolics(name).items() if each is not self._ours[name]}
        merged = {**private_torch.stock_symbolics(name), **theirs}
        at = max((at for at in merged if at <= opset), default=None)
        return (None, False) if at is None else (merged[at], at in theirs)

    def _make(self, name: str) -> Callable[..., Any]:
        def symbolic(g: Any, *inputs: Any, **attributes: Any) -> Any:
            other, is_users = self._without_us(name, g.opset)
            if other and is_users:
                return other(g, *inputs, **attributes)
            stock = other or functools.partial(_missing, name)
            if name in _declared():
                stock = functools.partial(_translate, self._conversion(), name, stock)
            if name not in structure.SYMBOLICS or g.opset < LOWEST_OPSET:
                return stock(g, *inputs, **attributes)
            return structure.SYMBOLICS[name](self._conversion(), stock, g, *inputs, **attributes)

        symbolic.__annotations__ = {}  # older torch takes the first for a class, which Any is only from Python 3.11
        setattr(symbolic, private_torch.OURS, True)
        return symbolic


def _missing(name: str, g: Any, *inputs: Any, **attributes: Any) -> Any:
    raise private_torch.unsupported_operator_error(name, g.opset)


def _translate(
    conversion: Conversion,
    name: str,
    stock: Callable[..., Any],
    g: Any,
    /,
    *inputs: Any,
    **attributes: Any,
) -> Any:
    node = g.original_node
    match = next((each for each in _candidates(name) if arguments.matches(conversion, each[0], node, inputs)), None)
    if match is None:
        return stock(g, *inputs, **attributes)
    parameters, operator = match
    b = TorchScriptBuilder(g, conversion, inputs)
    reason = operator.find_fault(b, arguments.bind(b, parameters, node, inputs, operator.fault_arguments))
    too_old = (
        f"symbolics fixes this only from opset {LOWEST_OPSET}. Export with opset_version={LOWEST_OPSET} or higher."
    )

    def lower(reason: str) -> Any:
        conversion.lowering = True
        try:
            bound = arguments.bind(b, parameters, node, inputs, None)
            made = operator.lower(b, arguments.as_scalars(b, parameters, bound))
        finally:
            conversion.lowering = False
        conversion.record(node, reason)
        outputs = [each and each.raw for each in (made if isinstance(made, Sequence) else [made])]
        if isinstance(made, Sequence) and not b.unpacks_results:
            return g.op("prim::ListConstruct", *outputs).setType(node.output().type())
        return outputs[0] if len(b.results) == 1 else outputs[: len(b.results)]

    if reason is not None:
        if g.opset >= LOWEST_OPSET:
            return conversion.export.ours_or_stocks(lambda: lower(reason), lambda: stock(g, *inputs, **attributes))
        if not isinstance(reason, Harmless):
            try:
                return lower(reason)
            except UnsupportedError:
                b.refuse_if_strict(reason, too_old.removesuffix("."))
    try:
        return stock(g, *inputs, **attributes)
    except Exception as error:
        if g.opset < LOWEST_OPSET:
            add_note(error, too_old)
            raise
        try:
            missing = isinstance(error, torch.onnx.errors.UnsupportedOperatorError)
            return lower("stock has no translation" if missing else summarize(error))
        except UnsupportedError as refusal:
            add_note(error, f"symbolics: {refusal}")
        raise
