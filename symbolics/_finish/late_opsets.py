"""Warning of draws at an opset for which ONNX Runtime has no random kernels."""

from __future__ import annotations

from onnxscript_ops._interface import streams

from .file import File


def warn_of_a_late_opset(file: File) -> None:
    if file.draws and file.opset >= streams.FIRST_OPSET_WITHOUT_KERNELS:
        file.export.warn_once("opset", streams.no_kernels_message(file.draws[0].describe(), file.opset))
