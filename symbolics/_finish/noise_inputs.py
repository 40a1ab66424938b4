"""noise="inputs": taking every draw as a new input."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir

from onnxscript_ops._interface import LOWEST_OPSET, ONNX_TYPES, UnsupportedError

from .._replay.stream import input_name
from .file import Draw, File, outline_of
from .new_inputs import add_input, check_draws, require_opset
from .numbering import number_draws
from .protos import inferred_types
from .record import entries


def take_noise_as_inputs(file: File) -> None:
    require_opset(file, LOWEST_OPSET)
    check_draws(file)
    for draw in file.draws:
        if draw.scope.in_body or isinstance(draw.number, ir.Value):
            raise _refusal(
                draw,
                "it is inside a loop or a branch, or comes after one that draws, so the number of draws is not fixed",
            )
    inferred = _inferred_shapes(file)
    numbers = number_draws(file, entries(file), {draw.value.name or "": draw.value for draw in file.draws})
    axis_names = {
        size.value for each in file.model.graph.inputs for size in each.shape or () if not isinstance(size, int)
    }
    for draw in file.draws:
        name = input_name(numbers[draw.value.name or ""])
        shape = _shape(draw, inferred.get(draw.value.name), name, axis_names)
        b = file.builder(draw.node)
        noise = add_input(file, name, ir.DataType(ONNX_TYPES[draw.dtype]), shape)
        file.replace(draw.node, b.op("Identity", b.wrap(noise)))


def _refusal(draw: Draw, cause: str) -> UnsupportedError:
    return UnsupportedError(f'{draw.describe()} cannot take its noise as an input: {cause}. Use noise="seed".')


def _inferred_shapes(file: File) -> dict[str | None, list[Any]]:
    types = inferred_types(outline_of(file.model))
    return {
        name: [size.dim_value if size.HasField("dim_value") else size.dim_param for size in each.shape.dim]
        for name, each in types.items()
        if each.HasField("shape")
    }


def _shape(draw: Draw, inferred: list[Any] | None, name: str, axis_names: set[Any]) -> list[Any]:
    """A dynamic axis has the name of the input's axis that it follows, where that is known."""
    if draw.shape is None and inferred is None:
        raise _refusal(draw, "its rank is not known at export")
    own = draw.shape if draw.shape is not None else [None] * len(inferred or ())
    found = inferred if inferred is not None and len(inferred) == len(own) else own
    return [
        size
        if size is not None
        else other
        if isinstance(other, int) or other in axis_names - {None}
        else f"{name}_{axis}"
        for axis, (size, other) in enumerate(zip(own, found))
    ]
