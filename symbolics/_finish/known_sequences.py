"""Replacing sequences whose length is fixed at export with their tensors. Few runtimes have Sequence operators."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from onnxscript_ops._interface import Value

from .protos import Survey

if TYPE_CHECKING:
    import onnx_ir as ir

    from .file import File

_READERS = ("SequenceAt", "SequenceLength", "ConcatFromSequence")


def find(survey: Survey) -> set[str]:
    """The readers of any sequence. Whether its length is known shows only on the way."""
    return {node.output[0] for node in survey.nodes if node.op_type in _READERS}


def unpack(file: File, names: Collection[str]) -> None:
    """Follow each sequence from the node that makes it, and give each reader in `names` the tensors instead."""
    known: dict[Any, list[Any]] = {}
    for node, _ in list(file.nodes()):
        if node.domain or node.graph is None:
            continue
        items = None
        if node.inputs:
            items = known.get(node.inputs[0])
        is_a_reader = node.op_type in _READERS and node.outputs[0].name in names
        if is_a_reader and items is not None:
            result = _read(file, node, items)
            if result is not None:
                file.replace(node, result)
        elif not is_a_reader:
            made = _elements(file, node, items)
            if made is not None:
                known[node.outputs[0]] = made
                file.release(*made)


def _position(file: File, node: ir.Node, at: int, count: int, default: int) -> int | None:
    """Input number `at`, if it is a constant place in a sequence of `count`. The default is also the last place."""
    if node.inputs[at:] and node.inputs[at]:
        position = file.constant(node.inputs[at])
    else:
        position = [default]
    if position and -count <= position[0] <= default:
        return position[0]
    return None


def _elements(file: File, node: ir.Node, items: list[Any] | None) -> list[Any] | None:
    """The tensors of the sequence that a node makes, where `items` are those of the one that it takes."""
    if node.op_type in ("SequenceConstruct", "SequenceEmpty"):
        return list(node.inputs)
    if node.op_type == "SplitToSequence":
        return _pieces(file, node)
    if items is None or node.op_type not in ("Identity", "SequenceInsert", "SequenceErase"):
        return None
    items = list(items)
    if node.op_type == "SequenceInsert":
        position = _position(file, node, 2, len(items), len(items))
        if position is None:
            return None
        items.insert(position, node.inputs[1])
    elif node.op_type == "SequenceErase":
        position = _position(file, node, 1, len(items), len(items) - 1)
        if position is None:
            return None
        del items[position]
    return items


def _pieces(file: File, node: ir.Node) -> list[Any] | None:
    """The tensors of a SplitToSequence, if their number is fixed."""
    b = file.builder(node)
    whole, *rest = [file.described(file.builder(node), each) for each in node.inputs if each]
    axis = node.attributes.get_int("axis", 0)
    size = whole.static_size(axis)
    drops_the_axis = not node.attributes.get_int("keepdims", 1)
    if rest and drops_the_axis:  # which the standard then keeps, and ONNX Runtime may not
        return None
    if not rest:
        if not size:
            return None
        pieces = b.split(whole, axis, size)
        if drops_the_axis:
            pieces = [b.squeeze(each, [axis]) for each in pieces]
        return [each.raw for each in pieces]
    lengths = rest[0]
    fixed = file.constant(lengths.raw)
    if lengths.rank == 0:
        if not size or not fixed:
            return None
        length = fixed[0]
        return [b.slice(whole, axis, start, start + length).raw for start in range(0, size, length)] or None
    count = lengths.static_numel
    if not count or (file.opset < 13 and not fixed):
        return None
    if file.opset < 13:
        return [each.raw for each in b.multi_op("Split", count, whole, axis=axis, split=fixed)]
    return [each.raw for each in b.multi_op("Split", count, whole, lengths, axis=axis)]


def _read(file: File, node: ir.Node, items: list[Any]) -> Value | None:
    """What a reader gives for a sequence of these tensors, or None if it has to stay."""
    b = file.builder(node)
    if node.op_type == "SequenceLength":
        return b.const(len(items))
    if node.op_type == "SequenceAt":
        position = _position(file, node, 1, len(items), len(items) - 1)
        if position is None:
            return None
        return b.op("Identity", b.wrap(items[position]))
    axis = node.attributes.get_int("axis", 0)
    parts = [b.wrap(each) for each in items]
    if node.attributes.get_int("new_axis", 0):
        parts = [b.unsqueeze(each, [axis]) for each in parts]
    if not parts:
        return None
    return b.op("Concat", *parts, axis=axis)
