"""Giving an STFT's signal the last axis that ONNX requires. The TorchScript exporter leaves it out.

STFT(signal, ...)    becomes    STFT(Unsqueeze(signal, 2), ...)
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from .protos import Survey

if TYPE_CHECKING:
    from .file import File


def find(survey: Survey) -> set[str]:
    nodes = (node for node in survey.nodes if node.op_type == "STFT")
    return {node.output[0] for node in nodes if survey.facts(node.input[0]).rank == 2}


def add_the_last(file: File, names: Collection[str]) -> None:
    for node in file.nodes_that_make(names):
        if node.op_type == "STFT":
            b = file.builder(node)
            signal = b.wrap(node.inputs[0])
            others = [b.wrap(each) if each else None for each in node.inputs[1:]]
            attributes = {name: each.value for name, each in node.attributes.items()}
            file.replace(node, b.op("STFT", b.unsqueeze(signal, [2]), *others, **attributes))
