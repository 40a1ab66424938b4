"""Keeping the first and the middle bin of a real signal's spectrum real, in a file that takes a phase.

PyTorch gives those bins an imaginary part of exactly 0, and ONNX Runtime one of about 1e-8 with either sign. Where the
real part is negative, that sign decides between a phase of pi and one of -pi.

    DFT(x)    becomes    Where(is the imaginary part of such a bin, 0, DFT(x))
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

import onnx
import torch

from onnxscript_ops._interface import FileBuilder, Int, Value

from .protos import Survey

if TYPE_CHECKING:
    import onnx_ir as ir

    from .file import File

_TRANSFORMS = ("DFT", "STFT")
_AXIS_IS_AN_INPUT_FROM = 20
_AXIS_OF_FRAMES = -2  # the last one before the two parts


def find(survey: Survey) -> set[str]:
    if not any(node.op_type == "Atan" for node in survey.nodes):
        return set()
    return {node.output[0] for node in survey.nodes if node.op_type in _TRANSFORMS and not _is_inverse(node)}


def _is_inverse(node: onnx.NodeProto) -> bool:
    """PyTorch inverts a real signal by conjugating its spectrum."""
    return any(each.name == "inverse" and each.i for each in node.attribute)


def make_exact(file: File, names: Collection[str]) -> None:
    for node in file.nodes_that_make(names):
        if node.op_type not in _TRANSFORMS:
            continue
        b = file.builder(node)
        inputs = [None if each is None else file.described(b, each) for each in node.inputs]
        attributes = {name: each.value for name, each in node.attributes.items()}
        spectrum = b.op(node.op_type, *inputs, **attributes)
        if node.op_type == "STFT":
            is_zero = _zeros_of_frames(b, spectrum, *inputs[2:])
        else:
            signal, length, *_ = *inputs, None
            assert signal is not None
            is_zero = _zeros_along(b, _axis_of(file, node), spectrum, signal, length)
        file.replace(node, b.where(is_zero, 0.0, spectrum))


def _axis_of(file: File, transform: ir.Node) -> int:
    if file.opset < _AXIS_IS_AN_INPUT_FROM:
        return transform.attributes.get_int("axis", 1)
    given = file.constant(transform.inputs[2]) if len(transform.inputs) > 2 else None
    return given[0] if given else _AXIS_OF_FRAMES


def _zeros_of_frames(b: FileBuilder, spectrum: Value, window: Value | None, length: Int | None = None) -> Value:
    """PyTorch's exporters give an STFT only real signals."""
    if length is None:
        assert window is not None
        length = b.size(window, 0)
    return _imaginary_parts_of_real_bins(b, _AXIS_OF_FRAMES, spectrum, length)


def _zeros_along(b: FileBuilder, axis: int, spectrum: Value, signal: Value, length: Int | None) -> Value:
    """A transform over several axes is a chain, whose later signals are real only in the real bins of the earlier."""
    if length is None:
        length = b.size(signal, axis)
    is_in_a_real_bin = _imaginary_parts_of_real_bins(b, axis, spectrum, length)
    if signal.static_size(-1) == 1:
        return is_in_a_real_bin
    imaginary = b.op("Abs", b.slice(signal, -1, 1))
    is_real = b.op("Equal", b.reduce("Sum", imaginary, [axis, -1], keep=True), 0.0)
    return is_in_a_real_bin & is_real


def _imaginary_parts_of_real_bins(b: FileBuilder, axis: int, spectrum: Value, length: Int) -> Value:
    """A mask that broadcasts to the spectrum."""
    bins = b.arange(b.size(spectrum, axis))
    is_real = b.op("Equal", bins, 0) | b.op("Equal", bins * 2, b.cast(length, torch.int64))
    later_sizes = b.vector(b.shape(spectrum, axis + 1))
    ones = b.full(b.op("Shape", later_sizes), 1, torch.int64)
    return b.reshape(is_real, [-1], ones) & b.const([False, True], torch.bool)
