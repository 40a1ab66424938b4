"""Finding, in a finished file, the values that its record lists and the nodes that make them."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from onnxscript_ops._interface import RANDOM_NODES

from .file import File
from .functions import inline_functions_that_draw
from .protos import is_random
from .record import Entry

_RECORDED_NAME = "symbolics.draw"
_READ_NO_ELEMENTS = ("Shape", "Size")


class Misfit(Exception):
    """The record does not describe this file, or this model."""


class RecordedDraws:
    """Inlines the file's functions that draw."""

    def __init__(self, file: File, entries: Sequence[Entry]) -> None:
        self.entries = entries
        self.values = _recorded_values(file, entries)  # by their names in the record, and in its order
        self.noisy = _noisy_values(file, set(self.values.values()))
        if not self.noisy.issuperset(self.values.values()):
            raise Misfit("a value that it lists does not come from a random node")
        number_names = {entry.number for entry in entries if isinstance(entry.number, str)}
        if not number_names.issubset(file.values_by_name):
            raise Misfit("the file no longer has the value that numbers a draw")

    def makers_of(self, value: ir.Value) -> list[ir.Node]:
        """The nodes on the way to a recorded value, from its own back to the random ones."""
        makers: list[ir.Node] = []
        pending = [value]
        while pending:
            node = pending.pop().producer()
            if node is None or node in makers:
                continue
            makers.append(node)
            if not is_random(node):
                pending += [each for each in node.inputs if each is not None and each in self.noisy]
        return makers


def _recorded_values(file: File, entries: Sequence[Entry]) -> dict[str, ir.Value]:
    """The value for each name in the record, once the functions that draw have been inlined."""
    names = [entry.value for entry in entries if entry.value]
    has_unknown_kinds = any(entry.value and entry.kind not in RANDOM_NODES for entry in entries)
    if len(set(names)) < len(names) or has_unknown_kinds:
        raise Misfit("it is malformed")
    # The inliner renames values, and keeps a node's metadata.
    wanted = set(names)
    for node, _ in file.nodes():
        if node.outputs and (name := node.outputs[0].name or "") in wanted:
            node.metadata_props[_RECORDED_NAME] = name
    inline_functions_that_draw(file)
    marked = [node for node, _ in file.nodes() if _RECORDED_NAME in node.metadata_props]
    values = {node.metadata_props.pop(_RECORDED_NAME, ""): node.outputs[0] for node in marked}
    if len(marked) != len(names) or values.keys() != wanted:
        raise Misfit("the file no longer has one value for each draw that it lists")
    return {name: values[name] for name in names}


def _noisy_values(file: File, recorded: set[ir.Value]) -> set[ir.Value]:
    """Those that hang on a random node's elements, as far as the recorded values."""
    noisy: set[ir.Value] = set()
    for node, _ in file.nodes():
        reads_noise = any(each in noisy and each not in recorded for each in node.inputs)
        if is_random(node) or (reads_noise and node.op_type not in _READ_NO_ELEMENTS):
            noisy.update(node.outputs)
    return noisy
