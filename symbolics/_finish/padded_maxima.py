"""Keeping ONNX Runtime before 1.32 from spoiling a MaxPool that follows a Pad of zeros.

It moves the padding into the pool, where it counts as minus infinity. A value with any bit set stops that:

    MaxPool(Pad(x, widths, 0.0))    becomes    MaxPool(Pad(x, widths, -0.0))

The file changes only where such a version is the installed one.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from onnxscript_ops._interface import LOWEST_OPSET

from .installed_runtime import is_older_than
from .protos import Survey

if TYPE_CHECKING:
    import onnx

    from .file import File

_NEVER_NEGATIVE = ("Relu", "Sigmoid", "Abs")


def find(survey: Survey) -> set[str]:
    found = set()
    for pool in (each for each in survey.nodes if each.op_type == "MaxPool"):
        pad = survey.makers.get(pool.input[0])
        if pad is not None and _may_win_the_maximum(survey, pad) and is_older_than((1, 32)):
            found.add(pad.output[0])
    return found


def _may_win_the_maximum(survey: Survey, pad: onnx.NodeProto) -> bool:
    if pad.op_type != "Pad" or survey.opset < LOWEST_OPSET:
        return False
    is_constant = all(each.s == b"constant" for each in pad.attribute if each.name == "mode")
    source = survey.makers.get(pad.input[0])
    return is_constant and (source is None or source.op_type not in _NEVER_NEGATIVE)


def pad_with_a_negative_zero(file: File, names: Collection[str]) -> None:
    for pad in file.nodes_that_make(names):
        source, _, *options = pad.inputs
        assert source is not None
        value = options[0] if options else None
        dtype = file.survey.facts(source.name).dtype
        is_zero = value is None or file.constant(value) == [0]
        if is_zero and dtype is not None and dtype.is_floating_point:
            pad.resize_inputs(max(len(pad.inputs), 3))
            pad.replace_input_with(2, file.builder(pad).const(-0.0, dtype).raw)
            file.release(value)
            file.has_changed = True
