"""Warning of draws at an opset for which ONNX Runtime has no random kernels."""

from __future__ import annotations

from onnxscript_ops._interface import streams

from .file import File
from .protos import is_random


def warn_of_a_late_opset(file: File) -> None:
    if file.opset < streams.FIRST_OPSET_WITHOUT_KERNELS:
        return
    described = [draw.describe() for draw in file.draws]
    described += [f"node {node.name}" for node, _ in file.nodes() if is_random(node)]
    if described:
        file.export.warn_once("opset", streams.no_kernels_message(described[0], file.opset))
