"""Looking through scripted lists of tensors, whose elements otherwise lose their rank and dtype."""

from __future__ import annotations

import torch

from onnxscript_ops._interface import Facts

from ..graph import facts
from .knowledge import Knowledge


def elements(known: Knowledge, sequence: torch.Value) -> list[torch.Value] | None:
    """The tensors in a list, in order, if it was built without branches or loops."""
    edits = []
    while sequence.node().kind() in ("onnx::SequenceInsert", "onnx::SequenceErase"):
        edits.append(sequence.node())
        sequence = sequence.node().inputsAt(0)
    if sequence.node().kind() not in ("prim::ListConstruct", "onnx::SequenceConstruct"):
        return None
    items = facts.inputs_of(sequence.node())
    for edit in reversed(edits):
        inputs = facts.inputs_of(edit)
        if edit.kind() == "onnx::SequenceInsert":
            position = _position(known, inputs[2:], len(items), last=len(items))
            if position is None:
                return None
            items.insert(position, inputs[1])
        else:
            position = _position(known, inputs[1:], len(items), last=len(items) - 1)
            if position is None:
                return None
            del items[position]
    return items


def _position(known: Knowledge, given: list[torch.Value], count: int, last: int) -> int | None:
    """Of an edit, which is the `last` possible one if none is given. None unless it is fixed and valid."""
    fixed = known.fixed_ints(given[0]) if given else [last]
    if fixed and -count <= fixed[0] <= last:
        return fixed[0]
    return None


def count_pieces(known: Knowledge, sequence: torch.Value) -> int | None:
    """The length of a list that a split made, if that is fixed at export."""
    node = sequence.node()
    if node.kind() != "onnx::SplitToSequence":
        return None
    if node.inputsSize() == 1:  # one piece for each position along the axis
        shape = facts.shape_of(node.inputsAt(0))
        axis = facts.attribute(node, "axis", 0)
    else:  # or for each of the given lengths
        shape = facts.shape_of(node.inputsAt(1))
        axis = 0
    if not shape:
        return None
    return shape[axis]


def element_facts(known: Knowledge, sequence: torch.Value) -> Facts:
    """What holds for every tensor that a list may contain."""
    candidates: list[Facts] = []
    pending = [sequence]
    seen = set()
    while pending:
        value = pending.pop()
        if value in seen:
            continue
        seen.add(value)
        node = value.node()
        kind = node.kind()
        inputs = facts.inputs_of(node)
        position = value.offset()
        if kind in ("prim::ListConstruct", "onnx::SequenceConstruct", "onnx::SequenceEmpty"):
            candidates += map(facts.read, inputs)
        elif kind == "onnx::SequenceInsert":
            pending.append(inputs[0])
            candidates.append(facts.read(inputs[1]))
        elif kind in ("onnx::SequenceErase", "onnx::Identity"):
            pending.append(inputs[0])
        elif kind == "onnx::SplitToSequence":
            candidates.append(_piece(node, facts.read(inputs[0])))
        elif kind == "onnx::If":
            pending += [list(block.outputs())[position] for block in node.blocks()]
        elif kind == "onnx::Loop" and position + 2 < len(inputs):
            body = facts.body_of(node)
            seen.add(list(body.inputs())[position + 2])  # holds only what the other two hold
            pending += [inputs[position + 2], list(body.outputs())[position + 1]]
        else:
            return Facts()
    return facts.common(candidates)


def _piece(split: torch.Node, whole: Facts) -> Facts:
    """What holds for each tensor of a SplitToSequence."""
    if not whole.shape:
        return whole
    shape = list(whole.shape)
    axis = facts.attribute(split, "axis", 0)
    if facts.attribute(split, "keepdims", 1):
        shape[axis] = None
    elif split.inputsSize() == 1:
        del shape[axis]
    else:  # ONNX and ONNX Runtime disagree on whether the axis stays
        return Facts(whole.dtype)
    return Facts(whole.dtype, tuple(shape))
