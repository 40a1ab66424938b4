"""noise="inputs": taking every draw as a new input."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ops._interface import LOWEST_OPSET, ONNX_TYPES, UnsupportedError

from .._replay.stream import input_name
from .file import Draw, File, survey_of
from .new_inputs import add_input, check_draws, require_opset
from .numbering import numbers_of_draws


def take_noise_as_inputs(file: File) -> None:
    """Replace each draw with a new input of the file."""
    require_opset(file, LOWEST_OPSET)
    check_draws(file)
    for draw in file.draws:
        if draw.scope.in_body or isinstance(draw.number, ir.Value):
            raise _refusal(
                draw,
                "it is inside a loop or a branch, or comes after one that draws, so the number of draws is not fixed",
            )
    inferred = _inferred_shapes(file)
    input_sizes = (size for each in file.model.graph.inputs for size in each.shape or ())
    axis_names = {size.value for size in input_sizes if not isinstance(size, int) and size.value}
    for draw, number in numbers_of_draws(file).items():
        assert isinstance(number, int)
        name = input_name(number)
        shape = _shape(draw, inferred.get(draw.value.name or ""), name, axis_names)
        b = file.builder(draw.node)
        noise = add_input(file, name, ir.DataType(ONNX_TYPES[draw.dtype]), shape)
        file.replace(draw.node, b.op("Identity", b.wrap(noise)))


def _refusal(draw: Draw, cause: str) -> UnsupportedError:
    return UnsupportedError(f'{draw.describe()} cannot take its noise as an input: {cause}. Use noise="seed".')


def _inferred_shapes(file: File) -> dict[str, list[int | str]]:
    shapes: dict[str, list[int | str]] = {}
    for name, described in survey_of(file.model).types.items():
        if described.HasField("shape"):
            sizes = described.shape.dim
            shapes[name] = [size.dim_value if size.HasField("dim_value") else size.dim_param for size in sizes]
    return shapes


def _shape(draw: Draw, inferred: list[int | str] | None, name: str, axis_names: set[str]) -> list[int | str]:
    """A dynamic axis has the name of the input's axis that it follows, where that is known."""
    known = draw.shape
    if known is None:
        if inferred is None:
            raise _refusal(draw, "its rank is not known")
        known = (None,) * len(inferred)
    if inferred is None or len(inferred) != len(known):
        inferred = [""] * len(known)

    shape: list[int | str] = []
    for axis, (size, inferred_size) in enumerate(zip(known, inferred)):
        if size is not None:
            shape.append(size)
        elif isinstance(inferred_size, int) or inferred_size in axis_names:
            shape.append(inferred_size)
        else:
            shape.append(f"{name}_{axis}")
    return shape
