"""Symbolics for the graph's structure: lists, constants, branches and loops.

Each takes the conversion, the symbolic it stands in for, and that symbolic's arguments.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch

from onnxscript_ops._interface import Facts

from ..graph import facts, loop_markers
from ..private_torch import GraphContext, Made, Symbolic
from ..recovery import tensor_lists
from . import arguments
from .builder import TorchScriptBuilder
from .conversion import Conversion


def _constant(
    conversion: Conversion, stock: Symbolic, g: GraphContext, *inputs: torch.Value, **attributes: object
) -> Made:
    output = g.original_node.output()
    if output.type().kind() == "GeneratorType":
        return TorchScriptBuilder(g, conversion).none()
    if facts.is_int_list(output.type()) and output.toIValue() == []:  # stock makes it a float tensor
        return TorchScriptBuilder(g, conversion).const([]).raw
    if facts.is_tensor(output) and isinstance(facts.attribute(g.original_node, "value"), list):
        # The sizes in an indexed write, which the first conversion of a loop's body has typed as a tensor.
        return TorchScriptBuilder(g, conversion).const(facts.attribute(g.original_node, "value")).raw
    return stock(g, *inputs, **attributes)


def _list_construct(
    conversion: Conversion, stock: Symbolic, g: GraphContext, *inputs: torch.Value, **attributes: object
) -> Made:
    """A list of integers that enters a loop or leaves a body must be a 1-D tensor, like any other."""
    output = g.original_node.output()
    users = {use.user.kind() for use in output.uses()}
    leaves_body = "prim::Return" in users and g.original_node.owningBlock().owningNode() is not None
    if facts.is_int_list(output.type()) and (leaves_body or "prim::Loop" in users):
        b = TorchScriptBuilder(g, conversion)
        return b.vector([b.wrap(value) for value in inputs]).raw
    return stock(g, *inputs, **attributes)


def _unbind(
    conversion: Conversion, stock: Symbolic, g: GraphContext, *inputs: torch.Value, **attributes: object
) -> Made:
    """For a list, stock gives a length of 1. ONNX Runtime then drops the pieces' axis, and the standard does not."""
    whole, dim = inputs[:2]
    axes = conversion.known.fixed_ints(dim)
    if len(inputs) > 2 or "_outputs" in attributes or not axes:
        return stock(g, *inputs, **attributes)
    conversion.record(g.original_node, "stock's pieces keep their axis, by the standard")
    return g.op("SplitToSequence", whole, axis_i=axes[0], keepdims_i=0)


def _chunk(
    conversion: Conversion, stock: Symbolic, g: GraphContext, *inputs: torch.Value, **attributes: object
) -> Made:
    """PyTorch may give fewer pieces than it is asked for, where stock fills the list with empty ones."""
    whole, chunks, dim = inputs[:3]
    axes = conversion.known.fixed_ints(dim)
    is_counted = any(use.user.kind() == "aten::len" for use in g.original_node.output().uses())
    if not is_counted or not axes:
        return stock(g, *inputs, **attributes)
    b = TorchScriptBuilder(g, conversion)
    count = b.wrap(chunks)
    length = (b.size(b.wrap(whole), axes[0]) + count - 1) // count
    conversion.record(g.original_node, "stock may add empty pieces")
    return g.op("SplitToSequence", whole, length.raw, axis_i=axes[0])


def _get_item(
    conversion: Conversion, stock: Symbolic, g: GraphContext, sequence: torch.Value, index: torch.Value
) -> Made:
    """After `[x, y][0]` stock knows no rank, so that `group_norm` fails with "unknown input rank"."""
    is_int_list = conversion.is_int_list(g.original_node.inputsAt(0))
    item = _known_item(conversion, sequence, index)
    if item is not None:
        if not is_int_list:
            conversion.record(g.original_node, "a tensor taken from a list loses its rank and dtype")
        return item
    if not is_int_list:
        return stock(g, sequence, index)
    b = TorchScriptBuilder(g, conversion)
    numbers = b.vector(arguments.int_list(b, sequence))
    place = b.wrap(index)
    if place.rank != 0:
        place = b.reshape(place, [])
    return b.gather(numbers, place).raw


def _known_item(conversion: Conversion, sequence: torch.Value, index: torch.Value) -> torch.Value | None:
    items = tensor_lists.elements(conversion.known, sequence)
    position = conversion.known.fixed_ints(index)
    if items and position and -len(items) <= position[0] < len(items) and facts.is_tensor(items[position[0]]):
        return items[position[0]]
    return None


def _slice(conversion: Conversion, stock: Symbolic, g: GraphContext, *inputs: torch.Value) -> Made:
    """For `tensors[1:]` stock writes a Slice node, which is invalid on a list."""
    node = g.original_node
    if not node.output().type().isSubtypeOf(torch.ListType.ofTensors()):
        return stock(g, *inputs)
    b = TorchScriptBuilder(g, conversion)
    sequence, *bounds = inputs
    items = tensor_lists.elements(conversion.known, sequence)
    if items is None:
        count = tensor_lists.count_pieces(conversion.known, sequence)
        if count is not None:
            items = [g.op("SequenceAt", sequence, b.const(position).raw) for position in range(count)]
    part = _known_slice(conversion, bounds)
    if items is None or part is None:
        raise b.refuse("a list of tensors is sliced, but its length or a bound varies", "Index it in a loop, or trace")
    conversion.record(node, "stock slices a list of tensors as if it were a tensor")
    return g.op("prim::ListConstruct", *items[part]).setType(node.output().type())


def _known_slice(conversion: Conversion, bounds: Sequence[torch.Value]) -> slice | None:
    """The slice with these bounds, if all are fixed at export."""
    numbers: list[int | None] = []
    for bound in bounds:
        if bound.node().mustBeNone():
            numbers.append(None)
            continue
        fixed = conversion.known.fixed_ints(bound)
        if fixed is None:
            return None
        numbers += fixed[:1]
    return slice(*numbers)


def _length(conversion: Conversion, stock: Symbolic, g: GraphContext, sequence: torch.Value) -> Made:
    """`len` of a list: a constant where that is known."""
    is_int_list = conversion.is_int_list(g.original_node.inputsAt(0))
    items: Sequence[object] | None
    if is_int_list:
        items = conversion.known.ints(sequence)
    else:
        items = tensor_lists.elements(conversion.known, sequence)
    if items is not None:
        return TorchScriptBuilder(g, conversion).const(len(items)).raw
    if is_int_list:
        return g.op("Size", sequence)
    return stock(g, sequence)


def _rank(conversion: Conversion, stock: Symbolic, g: GraphContext, x: torch.Value) -> Made:
    """A constant rank lets the exporter drop the branches for other ranks, which may not even be valid."""
    rank = facts.read(x).rank
    if rank is None:
        return stock(g, x)
    return TorchScriptBuilder(g, conversion).const(rank).raw


def _repeat_interleave(conversion: Conversion, stock: Symbolic, g: GraphContext, *inputs: torch.Value) -> Made:
    """Stock adds the rank to a negative axis in place, and so changes the constant for its other users."""
    if len(inputs) > 2:
        axis = facts.constant(inputs[2])
        if axis is not None and axis.numel() == 1 and axis < 0:
            inputs = (*inputs[:2], g.op("Constant", value_t=axis.clone()), *inputs[3:])
    return stock(g, *inputs)


def _truncate(
    conversion: Conversion, stock: Symbolic, g: GraphContext, x: torch.Value, non_blocking: torch.Value
) -> Made:
    b = TorchScriptBuilder(g, conversion)
    return b.cast(b.wrap(x), torch.int64).raw


def _outputs(made: Made) -> list[torch.Value]:
    if isinstance(made, Sequence):
        return list(made)
    return [made]


def _branch(
    conversion: Conversion, stock: Symbolic, g: GraphContext, condition: torch.Value, **attributes: object
) -> Made:
    """Stock gives the result of an If the shape of one side. It gets what holds on both."""
    made = stock(g, condition, **attributes)
    if facts.constant(condition) is not None:  # so that only one side is left
        return made
    for output in _outputs(made):
        if not facts.is_tensor(output) or output.node().kind() != "onnx::If":
            continue
        ends = facts.branch_ends(output)
        ranks = {end.rank for end in ends if end.rank is not None}
        if len(ranks) > 1:
            facts.write(output, facts.common(ends))
            conversion.record(g.original_node, "stock gives the result the rank of one branch")
        else:
            facts.add(output, facts.common(ends))
    return made


def _loop(conversion: Conversion, stock: Symbolic, g: GraphContext, *inputs: torch.Value, **attributes: object) -> Made:
    """In `for _ in range(n): x = torch.cat([x, x])`, stock takes `x` to keep its first shape.

    So the loop is converted again, each time with fewer known sizes, until its body bears them out.
    """
    limits = inputs[:2]
    starts = inputs[2:]
    body = facts.body_of(g.original_node)
    carried_in_the_body = list(body.inputs())[1:]
    conversion.retyped_lists.update(each for each in carried_in_the_body if facts.is_int_list(each.type()))
    carried = list(starts)
    fixes_before = len(conversion.fixes)
    is_relaxed = False
    while True:
        made = stock(g, *limits, *carried, **attributes)
        outputs = _outputs(made)
        if not outputs or outputs[0].node().kind() != "onnx::Loop":
            return made
        new_body = facts.body_of(outputs[0].node())
        ends = list(new_body.outputs())[1:]
        holding = [facts.common([facts.read(start), facts.read(end)]) for start, end in zip(carried, ends)]
        wrong = [place for place, holds in enumerate(holding) if _contradicts(holds, carried[place], ends[place])]
        if not wrong:
            break
        is_relaxed = True
        del conversion.fixes[fixes_before:]
        _rename_values(body)
        for place in wrong:
            relaxed = Facts(facts.read(carried[place]).dtype, holding[place].shape)
            carried[place] = _disguise(g, starts[place], relaxed)

    if is_relaxed:
        conversion.record(g.original_node, "stock takes a tensor that changes shape in a loop to keep its first")
    for output, holds in zip(outputs, holding):
        if facts.is_tensor(output) and holds.shape is not None:
            facts.write(output, Facts(holds.dtype or facts.read(output).dtype, holds.shape))
    return made


def _contradicts(holds: Facts, start: torch.Value, end: torch.Value) -> bool:
    return facts.is_tensor(start) and facts.is_tensor(end) and holds.shape != facts.shape_of(start)


def _rename_values(body: torch.Block) -> None:
    """The exporter remembers shapes by value name, and would recall those of the abandoned attempt."""
    blocks = [body, *(block for node in facts.all_nodes(body) for block in node.blocks())]
    made = [output for node in facts.all_nodes(body) for output in node.outputs()]
    for value in [each for block in blocks for each in block.inputs()] + made:
        if not value.debugName().isdigit():
            value.setDebugName(f"{value.debugName()}_again")


def _disguise(g: GraphContext, raw: torch.Value, relaxed: Facts) -> torch.Value:
    """The same tensor, with sizes that neither the exporter nor ONNX's inference can see."""
    zero = g.op("Constant", value_t=torch.tensor(0, device="cpu"))
    unchanging = "Max" if g.opset >= 12 else "Add"  # before opset 12, Max takes no integers
    shape = g.op(unchanging, g.op("Shape", raw), zero)
    hidden = g.op("Reshape", raw, shape)
    facts.write(hidden, relaxed)
    return hidden


def _loop_marker(conversion: Conversion, stock: Symbolic, g: GraphContext, *inputs: torch.Value) -> Made:
    return loop_markers.converted(g, *inputs)


SYMBOLICS: dict[str, Symbolic] = {
    "prim::Constant": _constant,
    "prim::ListConstruct": _list_construct,
    "prim::If": _branch,
    "prim::Loop": _loop,
    "aten::__getitem_": _get_item,
    "aten::slice": _slice,
    "aten::chunk": _chunk,
    "aten::unbind": _unbind,
    "aten::len": _length,
    "aten::dim": _rank,
    "aten::repeat_interleave": _repeat_interleave,
    facts.TRUNCATE: _truncate,
    loop_markers.KIND: _loop_marker,
}
