"""Turning the draws of a finished file back into plain ones, so that it can be given other settings.

Finish may have made a draw from several random nodes. The record tells which value is the draw itself, and its place
among the model's draws.
"""

from __future__ import annotations

import onnx_ir as ir
import torch

from onnxscript_ops._interface import RANDOM_NODES, Facts, FileBuilder, Value

from .._finish.file import File
from .._finish.numbering import stated_number
from .._finish.protos import is_random
from .._finish.recorded import RecordedDraws
from .foreign_draws import DrawBuilder

_ELEMENTWISE = {"Add", "Cast", "Floor", "Identity", "Log", "Max", "Mod", "Mul", "Neg", "Sin", "Sqrt", "Sub"}


def reopen_draws(file: File, recorded: RecordedDraws) -> None:
    """Turn the draws of a finished file back into placeholders, in the order of its record."""
    for entry in recorded.entries:
        if entry.value is None or entry.kind is None:
            file.export.add_site(entry.block, operator="", where="")  # it keeps its number
            continue
        site = file.export.add_site(entry.block, RANDOM_NODES[entry.kind], entry.value)
        old = recorded.values[entry.value]
        makers = recorded.makers_of(old)
        number = None
        if entry.number is not None:
            number = stated_number(file, entry.number)
        b = DrawBuilder(file, makers[0], site, number=number)
        facts = file.survey.facts(old.name)
        template = Value(b, _template(file, b, makers), Facts(None, facts.shape))
        file.replace(makers[0], b.standard(entry.kind, template, facts.dtype or torch.float32))
        for node in makers[1:]:
            if is_random(node):
                _silence(file, node)
    file.tidy()


def _template(file: File, b: FileBuilder, makers: list[ir.Node]) -> ir.Value | None:
    """A value in the draw's shape."""
    last = makers[0]
    templates = {node.inputs[0] for node in makers if is_random(node)}
    if len(templates) == 1 and all(is_random(node) or node.op_type in _ELEMENTWISE for node in makers):
        return templates.pop()
    if last.op_type == "Reshape":
        return b.full(b.wrap(last.inputs[1]), 0, torch.bool).raw
    # The old nodes stay, for their shape alone.
    (copy,) = b.add(ir.node(last.op_type, last.inputs, dict(last.attributes)))
    return copy


def _silence(file: File, node: ir.Node) -> None:
    b = file.builder(node)
    halves = b.full(b.op("Shape", b.wrap(node.inputs[0])), 0.5, torch.float32)
    silent = b.cast(halves, file.survey.facts(node.outputs[0].name).dtype or torch.float32)
    file.replace(node, silent)
    file.release(silent.raw)
