"""Keeping float64 tensors of rank 0 in float64. The exporter takes them for Python numbers, and uses float32."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from onnxscript_ops._interface import Facts

from .. import facts, locations
from ..builder import TorchScriptBuilder
from ..conversion import Conversion

PROMOTED = {
    *("Add", "Sub", "Mul", "Div", "Mod", "Pow", "Min", "Max", "Where"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"),
}
_NARROW_FLOATS = torch.float16, torch.bfloat16, torch.float32

# What ONNX Runtime runs in float64 too. Past any other operator, only stock's float32 may load.
_BROADCASTING = {"add", "sub", "rsub", "mul", "div", "true_divide", "pow", "maximum", "minimum", "lerp", "where"}
_TAKES_FLOAT64 = {
    *_BROADCASTING,
    *("neg", "abs", "square", "sqrt", "rsqrt", "reciprocal", "exp", "log", "sin", "tanh", "sigmoid", "relu"),
    *("clamp", "clamp_min", "clamp_max", "min", "max", "eq", "ne", "lt", "le", "gt", "ge", "sum", "mean"),
    *("to", "type_as", "clone", "detach", "contiguous", "expand", "expand_as", "view", "reshape", "unsqueeze"),
    *("squeeze", "flatten", "stack", "cat", "matmul", "linear", "ListConstruct", "TupleConstruct"),
}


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
    if not gave_float64 and not any(map(_comes_from_a_tensor, doubles)):
        return False
    fed = next((facts.read(raw) for raw in conversion.graph.inputs() if facts.is_tensor(raw)), Facts())
    shows, obstacle = _follow(node, in_narrow_model=fed.dtype in _NARROW_FLOATS)
    if shows and obstacle:
        conversion.export.warn_once(
            "rank 0",
            f"{node.kind()} in {locations.of_node(node)}: a float64 tensor of rank 0 is computed in float32, since "
            f"the file might not load with float64 in {obstacle}. Keep one axis, or use dynamo=True.",
        )
    elif shows:
        conversion.record_once(node, "stock computes float64 tensors of rank 0 in float32")
    return shows and not obstacle


def _comes_from_a_tensor(operand: Any) -> bool:
    """Python's floats are float64 of rank 0 here too, but are made of constants and sizes alone."""
    pending, seen = [operand.node()] if isinstance(operand, torch.Value) else [], set()
    while pending:
        node = pending.pop()
        if node.kind() == "prim::Param":
            return True
        if node not in seen and node.kind() not in ("onnx::Shape", "onnx::Size"):
            seen.add(node)
            pending += [each.node() for each in facts.inputs_of(node)]
    return False


def _follow(node: Any, in_narrow_model: bool) -> tuple[bool, str | None]:
    """Whether the precision of `node`'s result shows in an output, and what on the way may not take float64."""
    pending, seen, shows, obstacle = facts.outputs_of(node), set(), False, None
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
                body_of = user.owningBlock().owningNode()
                shows, obstacle = True, obstacle or (body_of and body_of.kind())
            elif kind in _BROADCASTING and own.rank == 0 and facts.shape_of(results[0]):
                shows |= facts.read(results[0]).dtype == torch.float64
            elif kind in _BROADCASTING and own.dtype is None and in_narrow_model and _has_two_variables(user):
                return False, None  # a script's nodes have no types; most likely this one gives float32
            else:
                obstacle = obstacle or (None if kind in _TAKES_FLOAT64 else user.kind())
                pending += results
    return shows, obstacle


def _has_two_variables(node: Any) -> bool:
    return len({each for each in facts.inputs_of(node) if not each.node().kind().endswith("::Constant")}) > 1
