"""Keeping the dtype and the rank of tensors of rank 0.

In `x.mean() * 3` for a float64 `x`, the exporter takes the mean for a Python number, and multiplies in float32.
In `x.mean().nan_to_num()` it uses constants of shape [1], which give the result an axis.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import torch

from onnxscript_ops._interface import LOWEST_OPSET, Facts

from ..graph import facts
from ..private_torch import GraphContext
from .builder import TorchScriptBuilder
from .conversion import Conversion

PROMOTED = {
    *("Add", "Sub", "Mul", "Div", "Mod", "Pow", "Min", "Max", "Where"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"),
}
_COMPARISONS = {f"aten::{name}" for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_STEPS = {*_COMPARISONS, "aten::remainder", "aten::floor_divide"}  # whose result a last digit may change by much
_NARROW_FLOATS = torch.float16, torch.bfloat16, torch.float32
_WITH_CONSTANTS = "aten::addcmul", "aten::log10", "aten::nan_to_num"  # of shape [1]
_BROADCASTING = {"add", "sub", "rsub", "mul", "div", "true_divide", "pow", "maximum", "minimum", "lerp", "where"}


def add_node(
    conversion: Conversion,
    plain: Callable[..., torch.Value],
    g: GraphContext,
    op_type: str,
    *inputs: object,
    **named: object,
) -> torch.Value:
    """Stands in for `plain`, which adds one ONNX node, for the kinds in `PROMOTED`."""
    made = plain(g, op_type, *inputs, **named)
    known = list(map(_read, inputs))
    doubles = {position: inputs[position] for position, each in enumerate(known) if each == Facts(torch.float64, ())}
    if not doubles or any(map(_decides_dtype, known)) or facts.read(made).dtype == torch.float64:
        return made
    values = {position: each for position, each in doubles.items() if isinstance(each, torch.Value)}
    b = TorchScriptBuilder(g, conversion)
    if not values or not (conversion.lowering or _stock_is_wrong(conversion, b, values.values())):
        return made

    # With one axis it counts as a tensor, and the exporter casts the other operands to its dtype.
    lead = min(values)
    operands = list(inputs)
    operands[lead] = b.unsqueeze(b.wrap(values[lead]), [0]).raw
    made = plain(g, op_type, *operands, **named)
    if any(each.rank for each in known):  # which has hidden that axis
        return made
    return b.squeeze(b.wrap(made), [0]).raw


def without_a_new_axis(
    conversion: Conversion, g: GraphContext, inputs: Sequence[torch.Value], made: torch.Value
) -> torch.Value:
    """`made` is the one result of the symbolic that has just run on `inputs`."""
    node = g.original_node
    if not node.kind().startswith("aten::") or not facts.is_tensor(made) or facts.shape_of(made) != (1,):
        return made
    if not _has_rank_zero(node, inputs) or g.opset < LOWEST_OPSET:
        return made
    conversion.record(node, "stock gives a tensor of rank 0 an axis")
    b = TorchScriptBuilder(g, conversion)
    return b.squeeze(b.wrap(made), [0]).raw


def _has_rank_zero(node: torch.Node, inputs: Sequence[torch.Value]) -> bool:
    """A script's nodes have no shapes, so there it follows from those of the operands."""
    if not facts.is_tensor(node.output()):
        return False
    shape = facts.shape_of(node.output())
    if shape is not None:
        return shape == ()
    tensors = [raw for raw, original in zip(inputs, facts.inputs_of(node)) if facts.is_tensor(original)]
    return node.kind() in _WITH_CONSTANTS and all(facts.shape_of(each) == () for each in tensors)


def _read(operand: object) -> Facts:
    if isinstance(operand, torch.Tensor):  # becomes a constant of rank 0
        return Facts(operand.dtype, ())
    if isinstance(operand, torch.Value):
        return facts.read(operand)
    return Facts()


def _decides_dtype(operand: Facts) -> bool:
    """Whether it may be a float tensor with axes, whose dtype wins over that of any number."""
    if operand.rank is None:
        return True
    return operand.rank > 0 and (operand.dtype is None or operand.dtype.is_floating_point)


def _stock_is_wrong(conversion: Conversion, b: TorchScriptBuilder, doubles: Iterable[torch.Value]) -> bool:
    """Python's floats are float64 of rank 0 here too, but are made of constants and sizes alone."""
    node = conversion.node
    assert node is not None
    was_in_float64 = conversion.is_traced and _is_traced_in_float64(node, b)
    if not was_in_float64 and not any(conversion.known.descends(each, _is_input) for each in doubles):
        return False
    if not _precision_shows(conversion, node):
        return False
    conversion.record_once(node, "stock computes float64 tensors of rank 0 in float32")
    return True


def _is_traced_in_float64(node: torch.Node, b: TorchScriptBuilder) -> bool:
    if node.kind() not in _COMPARISONS:
        return any(result.dtype == torch.float64 for result in b.results)
    computed = [each for each in facts.inputs_of(node) if each.node().kind() != "prim::Constant"]
    return any(facts.read(each).dtype == torch.float64 for each in computed)


def _is_input(value: torch.Value) -> bool:
    return value.node().kind() == "prim::Param"


def _is_float64_source(value: torch.Value) -> bool:
    """A node that is asked for float64, or a float64 value that is no Python number."""
    node = value.node()
    if node.kind().startswith("aten::") and "dtype" in facts.named_inputs(node):
        code = facts.attribute(facts.named_inputs(node)["dtype"].node(), "value")
        return code is not None and facts.DTYPES_BY_CODE.get(int(code)) == torch.float64
    dtype, shape = facts.read(value)
    return dtype == torch.float64 and (bool(shape) or _is_input(value))


def _precision_shows(conversion: Conversion, node: torch.Node) -> bool:
    """Whether that of `node`'s result reaches an output, one of the `_STEPS` or an integer."""
    if node.kind() in _STEPS:
        return True
    pending = facts.outputs_of(node)
    seen = set()
    shows = False
    while pending:
        value = pending.pop()
        own = facts.read(value)
        if own.dtype not in (torch.float64, None):
            shows |= own.dtype not in _NARROW_FLOATS
            continue
        if value in seen:
            continue
        seen.add(value)
        for user in (use.user for use in value.uses()):
            name = user.kind().partition("::")[2].removesuffix("_")
            results = facts.outputs_of(user)
            if name == "Return" or user.kind() in _STEPS:
                shows = True
            elif name in _BROADCASTING and own.rank == 0 and facts.shape_of(results[0]):
                shows |= facts.read(results[0]).dtype == torch.float64
            elif name in _BROADCASTING and own.dtype is None and _meets_a_narrow_tensor(conversion, user, value):
                return False  # a script's nodes have no types, but this one gives a narrower one
            else:
                pending += results
    return shows


def _meets_a_narrow_tensor(conversion: Conversion, node: torch.Node, value: torch.Value) -> bool:
    others = [each for each in facts.inputs_of(node) if each is not value]
    tensors = (each for each in others if conversion.known.descends(each, _is_input))
    return any(not conversion.known.descends(each, _is_float64_source) for each in tensors)
