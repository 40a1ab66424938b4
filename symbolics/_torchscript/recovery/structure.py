"""Symbolics for the graph's structure: lists, constants, branches and loops.

Each takes the conversion, the symbolic it stands in for, and that symbolic's arguments.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from onnxscript_ops._interface import Facts

from .. import arguments, facts
from ..builder import TorchScriptBuilder
from ..conversion import Conversion
from ..script import script_repairs
from . import tensor_lists

Symbolic = Callable[..., Any]


def _constant(conversion: Conversion, stock: Symbolic, g: Any, *inputs: Any, **attributes: Any) -> Any:
    output = g.original_node.output()
    if output.type().kind() == "GeneratorType":
        return TorchScriptBuilder(g, conversion).none()
    if facts.is_int_list(output.type()) and output.toIValue() == []:  # stock makes it a float tensor
        return TorchScriptBuilder(g, conversion).const([]).raw
    return stock(g, *inputs, **attributes)


def _list_construct(conversion: Conversion, stock: Symbolic, g: Any, *inputs: Any, **attributes: Any) -> Any:
    """A list of integers that enters a loop or leaves a body must be a 1-D tensor, like any other."""
    output = g.original_node.output()
    users = {use.user.kind() for use in output.uses()}
    leaves_body = "prim::Return" in users and g.original_node.owningBlock().owningNode() is not None
    if facts.is_int_list(output.type()) and (leaves_body or "prim::Loop" in users):
        b = TorchScriptBuilder(g, conversion)
        return b.vector([b.wrap(raw) for raw in inputs]).raw
    return stock(g, *inputs, **attributes)


def _get_item(conversion: Conversion, stock: Symbolic, g: Any, sequence: Any, index: Any) -> Any:
    items, position = tensor_lists.elements(conversion.known, sequence), conversion.known.fixed_ints(index)
    if items and position and -len(items) <= position[0] < len(items) and facts.is_tensor(items[position[0]]):
        if not conversion.is_int_list(g.original_node.inputsAt(0)):
            conversion.record(g.original_node, "a tensor taken from a list loses its rank and dtype")
        return items[position[0]]
    if conversion.is_int_list(g.original_node.inputsAt(0)):
        b = TorchScriptBuilder(g, conversion)
        place = b.wrap(index)
        return b.gather(
            b.vector(arguments.int_list(b, sequence)), place if place.rank == 0 else b.reshape(place, [])
        ).raw
    return stock(g, sequence, index)


def _slice(conversion: Conversion, stock: Symbolic, g: Any, *inputs: Any) -> Any:
    """Stock writes a Slice node for a list of tensors too, which is invalid."""
    node = g.original_node
    if not node.output().type().isSubtypeOf(torch.ListType.ofTensors()):
        return stock(g, *inputs)
    b, (sequence, *bounds) = TorchScriptBuilder(g, conversion), inputs
    items = tensor_lists.elements(conversion.known, sequence)
    if items is None and (count := tensor_lists.count_pieces(conversion.known, sequence)) is not None:
        items = [g.op("SequenceAt", sequence, b.const(position).raw) for position in range(count)]
    numbers = [[None] if raw.node().mustBeNone() else conversion.known.fixed_ints(raw) for raw in bounds]
    if items is None or None in numbers:
        raise b.refuse("a list of tensors is sliced, but its length or a bound varies", "Index it in a loop, or trace")
    conversion.record(node, "stock slices a list of tensors as if it were a tensor")
    taken = items[slice(*(number[0] for number in numbers if number))]
    return g.op("prim::ListConstruct", *taken).setType(node.output().type())


def _length(conversion: Conversion, stock: Symbolic, g: Any, sequence: Any) -> Any:
    is_ints = conversion.is_int_list(g.original_node.inputsAt(0))
    items = conversion.known.ints(sequence) if is_ints else tensor_lists.elements(conversion.known, sequence)
    if items is not None:
        return TorchScriptBuilder(g, conversion).const(len(items)).raw
    return g.op("Size", sequence) if is_ints else stock(g, sequence)


def _rank(conversion: Conversion, stock: Symbolic, g: Any, x: Any) -> Any:
    """A constant rank lets the exporter drop the branches for other ranks, which may not even be valid."""
    rank = facts.read(x).rank
    return stock(g, x) if rank is None else TorchScriptBuilder(g, conversion).const(rank).raw


def _repeat_interleave(conversion: Conversion, stock: Symbolic, g: Any, *inputs: Any) -> Any:
    """Stock adds the rank to a negative axis in place, and so changes the constant for its other users."""
    axis = facts.constant(inputs[2]) if len(inputs) > 2 else None
    if axis is not None and axis.numel() == 1 and axis < 0:
        inputs = (*inputs[:2], g.op("Constant", value_t=axis.clone()), *inputs[3:])
    return stock(g, *inputs)


def _truncate(conversion: Conversion, stock: Symbolic, g: Any, x: Any, non_blocking: Any) -> Any:
    b = TorchScriptBuilder(g, conversion)
    return b.cast(b.wrap(x), torch.int64).raw


def _outputs(made: Any) -> list[Any]:
    return list(made) if isinstance(made, Sequence) else [made]


def _branch(conversion: Conversion, stock: Symbolic, g: Any, condition: Any, **attributes: Any) -> Any:
    made = stock(g, condition, **attributes)
    if facts.constant(condition) is None:
        for output in _outputs(made):
            if facts.is_tensor(output) and output.node().kind() == "onnx::If":
                ends = facts.branch_ends(output)
                if len({end.rank for end in ends} - {None}) > 1:
                    facts.write(output, facts.common(ends))
                    conversion.record(g.original_node, "stock gives the result the rank of one branch")
                else:
                    facts.add(output, facts.common(ends))
    return made


def _loop(conversion: Conversion, stock: Symbolic, g: Any, *inputs: Any, **attributes: Any) -> Any:
    """Stock assumes that a carried tensor keeps its first shape. Relax that until the body bears it out."""
    carried, fixes_before = list(inputs[2:]), len(conversion.fixes)
    body_inputs = list(next(g.original_node.blocks()).inputs())[1:]
    conversion.retyped_lists.update(each for each in body_inputs if facts.is_int_list(each.type()))
    relaxed = False
    while True:
        made = stock(g, *inputs[:2], *carried, **attributes)
        outputs = _outputs(made)
        if not outputs or outputs[0].node().kind() != "onnx::Loop":
            return made
        ends = list(next(outputs[0].node().blocks()).outputs())[1:]
        holds = [facts.common([facts.read(start), facts.read(end)]) for start, end in zip(carried, ends)]
        changed = [i for i, own in enumerate(holds) if _contradicts(own, carried[i], ends[i])]
        if not changed:
            break
        relaxed = True
        del conversion.fixes[fixes_before:]
        _rename_values(next(g.original_node.blocks()))
        for i in changed:
            carried[i] = _disguise(g, inputs[2 + i], Facts(facts.read(carried[i]).dtype, holds[i].shape))

    if relaxed:
        conversion.record(g.original_node, "stock takes a tensor that changes shape in a loop to keep its first")
    for output, own in zip(outputs, holds):
        if facts.is_tensor(output) and own.shape is not None:
            facts.write(output, Facts(own.dtype or facts.read(output).dtype, own.shape))
    return made


def _contradicts(holds: Facts, start: Any, end: Any) -> bool:
    return facts.is_tensor(start) and facts.is_tensor(end) and holds.shape != facts.read(start).shape


def _rename_values(body: Any) -> None:
    """The exporter remembers shapes by value name, and would recall those of the abandoned attempt."""
    blocks = [body, *(block for node in facts.all_nodes(body) for block in node.blocks())]
    made = [output for node in facts.all_nodes(body) for output in node.outputs()]
    for value in [each for block in blocks for each in block.inputs()] + made:
        if not value.debugName().isdigit():
            value.setDebugName(f"{value.debugName()}_again")


def _disguise(g: Any, raw: Any, relaxed: Facts) -> Any:
    """The same tensor, with sizes that neither the exporter nor ONNX's inference can see."""
    zero = g.op("Constant", value_t=torch.tensor(0, device="cpu"))
    hidden = g.op("Reshape", raw, g.op("Max" if g.opset >= 12 else "Add", g.op("Shape", raw), zero))
    facts.write(hidden, relaxed)
    return hidden


SYMBOLICS: dict[str, Symbolic] = {
    "prim::Constant": _constant,
    "prim::ListConstruct": _list_construct,
    "prim::If": _branch,
    "prim::Loop": _loop,
    "aten::__getitem_": _get_item,
    "aten::slice": _slice,
    "aten::len": _length,
    "aten::dim": _rank,
    "aten::repeat_interleave": _repeat_interleave,
    script_repairs.TRUNCATE: _truncate,
}
