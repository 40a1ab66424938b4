"""Looking through scripted lists of tensors, whose elements otherwise lose their rank and dtype."""

from __future__ import annotations

from typing import Any

from onnxscript_ops._interface import Facts

from .. import facts
from ..knowledge import Knowledge


def elements(known: Knowledge, sequence: Any) -> list[Any] | None:
    """The tensors in a list, in order, if it was built without branches or loops."""
    edits = []
    while sequence.node().kind() in ("onnx::SequenceInsert", "onnx::SequenceErase"):
        edits.append(sequence.node())
        sequence = sequence.node().inputsAt(0)
    if sequence.node().kind() not in ("prim::ListConstruct", "onnx::SequenceConstruct"):
        return None
    items = facts.inputs_of(sequence.node())
    for edit in reversed(edits):
        inserts = edit.kind() == "onnx::SequenceInsert"
        position = facts.inputs_of(edit)[2 if inserts else 1 :]
        index = known.fixed_ints(position[0]) if position else [len(items) - (not inserts)]
        if not index or not -len(items) <= index[0] < len(items) + inserts:
            return None
        if inserts:
            items.insert(index[0], edit.inputsAt(1))
        else:
            del items[index[0]]
    return items


def count_pieces(known: Knowledge, sequence: Any) -> int | None:
    """The length of a list that a split made, if that is fixed at export."""
    node = sequence.node()
    if node.kind() != "onnx::SplitToSequence":
        return None
    if node.inputsSize() == 1:
        shape = facts.read(node.inputsAt(0)).shape
        return shape[facts.attribute(node, "axis", 0)] if shape else None
    lengths = facts.read(node.inputsAt(1)).shape
    return lengths[0] if lengths else None


def element_facts(known: Knowledge, sequence: Any) -> Facts:
    """What holds for every tensor that a list may contain."""
    candidates: list[Facts] = []
    pending, seen = [sequence], set()
    while pending:
        raw = pending.pop()
        if raw in seen:
            continue
        seen.add(raw)
        node = raw.node()
        kind, inputs, position = node.kind(), facts.inputs_of(node), raw.offset()
        if kind in ("prim::ListConstruct", "onnx::SequenceConstruct", "onnx::SequenceEmpty"):
            candidates += map(facts.read, inputs)
        elif kind in ("onnx::SequenceInsert", "onnx::SequenceErase", "onnx::Identity"):
            pending.append(inputs[0])
            candidates += map(facts.read, inputs[1:2] if kind == "onnx::SequenceInsert" else [])
        elif kind == "onnx::SplitToSequence":
            candidates.append(_piece(node, facts.read(inputs[0])))
        elif kind == "onnx::If":
            pending += [list(block.outputs())[position] for block in node.blocks()]
        elif kind == "onnx::Loop" and position + 2 < len(inputs):
            body = next(node.blocks())
            seen.add(list(body.inputs())[position + 2])  # holds only what the other two hold
            pending += [inputs[position + 2], list(body.outputs())[position + 1]]
        else:
            return Facts()
    return facts.common(candidates)


def _piece(split: Any, whole: Facts) -> Facts:
    if not whole.shape:
        return whole
    shape, axis = list(whole.shape), facts.attribute(split, "axis", 0)
    if facts.attribute(split, "keepdims", 1):
        shape[axis] = None
    elif split.inputsSize() == 1:
        del shape[axis]
    else:  # ONNX and ONNX Runtime disagree on whether the axis stays
        return Facts(whole.dtype)
    return Facts(whole.dtype, tuple(shape))
