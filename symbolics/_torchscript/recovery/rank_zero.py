"""Keeping float64 tensors of rank 0 in float64. The exporter takes them for Python numbers, and uses float32."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from onnxscript_ops._interface import Facts

from .. import facts, private_torch
from ..builder import TorchScriptBuilder
from ..conversion import Conversion

PROMOTED = {
    *("Add", "Sub", "Mul", "Div", "Mod", "Pow", "Min", "Max", "Where"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"),
}
_COMPARISONS = {f"aten::{name}" for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_NARROW_FLOATS = torch.float16, torch.bfloat16, torch.float32

_BROADCASTING = {"add", "sub", "rsub", "mul", "div", "true_divide", "pow", "maximum", "minimum", "lerp", "where"}


def add_node(
    conversion: Conversion, plain: Callable[..., Any], g: Any, op_type: str, *inputs: Any, **named: Any
) -> Any:
    """Stands in for `plain`, which adds one ONNX node, for the kinds in `PROMOTED`."""
    made, known = plain(g, op_type, *inputs, **named), [_read(each) for each in inputs]
    doubles = [position for position, each in enumerate(known) if each == Facts(torch.float64, ())]
    if not doubles or any(map(_decides_dtype, known)) or facts.read(made).dtype == torch.float64:
        return made
    b = TorchScriptBuilder(g, conversion)
    lead = next((at for at in doubles if isinstance(inputs[at], torch.Value)), None)
    if lead is None or not (conversion.lowering or _stock_is_wrong(conversion, b, [inputs[at] for at in doubles])):
        return made
    # With one axis it counts as a tensor, and the exporter casts the other operands to its dtype.
    made = plain(g, op_type, *inputs[:lead], b.unsqueeze(b.wrap(inputs[lead]), [0]).raw, *inputs[lead + 1 :], **named)
    return made if any(each.rank for each in known) else b.squeeze(b.wrap(made), [0]).raw


def _read(operand: Any) -> Facts:
    if isinstance(operand, torch.Tensor):  # becomes a constant of rank 0
        return Facts(operand.dtype, ())
    return facts.read(operand) if isinstance(operand, torch.Value) else Facts()


def _decides_dtype(operand: Facts) -> bool:
    return operand.rank is None or (operand.rank > 0 and (operand.dtype is None or operand.dtype.is_floating_point))


def _stock_is_wrong(conversion: Conversion, b: TorchScriptBuilder, doubles: list[Any]) -> bool:
    node = conversion.node
    gave_float64 = conversion.is_traced and any(result.dtype == torch.float64 for result in b.results)
    if not gave_float64 and not any(_comes_from_a_tensor(conversion, each) for each in doubles):
        return False
    shows = _precision_shows(conversion, node)
    if shows:
        conversion.record_once(node, "stock computes float64 tensors of rank 0 in float32")
    return shows


def _comes_from_a_tensor(conversion: Conversion, operand: Any) -> bool:
    """Python's floats are float64 of rank 0 here too, but are made of constants and sizes alone."""
    return isinstance(operand, torch.Value) and conversion.known.descends(operand, _is_input)


def _is_input(raw: Any) -> bool:
    return bool(raw.node().kind() == "prim::Param")


def _is_float64_source(raw: Any) -> bool:
    node = raw.node()
    if node.kind().startswith("aten::") and "dtype" in (names := private_torch.argument_names(node)):
        given = dict(zip(names, facts.inputs_of(node))).get("dtype")
        code = facts.attribute(given.node(), "value") if given is not None else None
        return code is not None and facts.DTYPES_BY_CODE.get(int(code)) == torch.float64
    dtype, shape = facts.read(raw)
    return dtype == torch.float64 and (bool(shape) or _is_input(raw))


def _precision_shows(conversion: Conversion, node: Any) -> bool:
    """Whether that of `node`'s result reaches an output."""
    if node.kind() in _COMPARISONS:
        return True
    pending, seen, shows = facts.outputs_of(node), set(), False
    while pending:
        value = pending.pop()
        own = facts.read(value)
        if value in seen or own.dtype not in (torch.float64, None):
            shows |= own.dtype not in (torch.float64, None, *_NARROW_FLOATS)
            continue
        seen.add(value)
        for user in (use.user for use in value.uses()):
            kind, results = user.kind().partition("::")[2].removesuffix("_"), facts.outputs_of(user)
            if kind == "Return":
                shows = True
            elif kind in _BROADCASTING and own.rank == 0 and facts.shape_of(results[0]):
                shows |= facts.read(results[0]).dtype == torch.float64
            elif kind in _BROADCASTING and own.dtype is None and _meets_a_narrow_tensor(conversion, user, value):
                return False  # a script's nodes have no types, but this one gives a narrower one
            elif user.kind() in _COMPARISONS:
                shows = True
            else:
                pending += results
    return shows


def _meets_a_narrow_tensor(conversion: Conversion, node: Any, value: Any) -> bool:
    others = (
        each for each in facts.inputs_of(node) if each is not value and conversion.known.descends(each, _is_input)
    )
    return any(not conversion.known.descends(each, _is_float64_source) for each in others)
