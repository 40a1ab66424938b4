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
    known: dict[Any, list[Any]] = {}
    for node, _ in list(file.nodes()):
        if node.domain or node.graph is None:
            continue
        items = known.get(node.inputs[0]) if node.inputs else None
        if node.op_type in _READERS and node.outputs[0].name in names:
            if items is not None and (result := _read(file, node, items)) is not None:
                file.replace(node, result)
        elif (made := _elements(file, node, items)) is not None:
            known[node.outputs[0]] = made
            file.release(*made)


def _position(file: File, node: ir.Node, at: int, count: int, default: int) -> int | None:
    position = file.constant(node.inputs[at]) if node.inputs[at:] and node.inputs[at] else [default]
    return position[0] if position and -count <= position[0] <= default else None


def _elements(file: File, node: ir.Node, items: list[Any] | None) -> list[Any] | None:
    if node.op_type in ("SequenceConstruct", "SequenceEmpty"):
        return list(node.inputs)
    if node.op_type == "SplitToSequence":
        return _pieces(file, node)
    if items is None or node.op_type not in ("Identity", "SequenceInsert", "SequenceErase"):
        return None
    items = list(items)
    if node.op_type == "SequenceInsert":
        if (position := _position(file, node, 2, len(items), len(items))) is None:
            return None
        items.insert(position, node.inputs[1])
    elif node.op_type == "SequenceErase":
        if (position := _position(file, node, 1, len(items), len(items) - 1)) is None:
            return None
        del items[position]
    return items


def _pieces(file: File, node: ir.Node) -> list[Any] | None:
    b = file.builder(node)
    whole, *rest = [file.described(file.builder(node), each) for each in node.inputs if each]
    axis = node.attributes.get_int("axis", 0)
    size = whole.static_size(axis)
    if not rest:
        pieces = b.split(whole, axis, size) if size else []
        keeps_axis = node.attributes.get_int("keepdims", 1)
        return [(each if keeps_axis else b.squeeze(each, [axis])).raw for each in pieces] or None
    lengths, fixed = rest[0], file.constant(rest[0].raw)
    if lengths.rank == 0:
        starts = range(0, size, fixed[0]) if size and fixed else range(0)
        return [b.slice(whole, axis, start, start + starts.step).raw for start in starts] or None
    if not (count := lengths.static_numel) or (file.opset < 13 and not fixed):
        return None
    if file.opset < 13:
        return [each.raw for each in b.multi_op("Split", count, whole, axis=axis, split=fixed)]
    return [each.raw for each in b.multi_op("Split", count, whole, lengths, axis=axis)]


def _read(file: File, node: ir.Node, items: list[Any]) -> Value | None:
    b = file.builder(node)
    if node.op_type == "SequenceLength":
        return b.const(len(items))
    if node.op_type == "SequenceAt":
        position = _position(file, node, 1, len(items), len(items) - 1)
        return None if position is None else b.op("Identity", b.wrap(items[position]))
    axis, parts = node.attributes.get_int("axis", 0), [b.wrap(each) for each in items]
    if node.attributes.get_int("new_axis", 0):
        parts = [b.unsqueeze(each, [axis]) for each in parts]
    return b.op("Concat", *parts, axis=axis) if parts else None
