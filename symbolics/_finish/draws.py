"""Finding a file's random nodes, and giving each the one form that the passes know."""

from __future__ import annotations

import math

import onnx_ir as ir
import torch

from onnxscript_ops._interface import NORMAL, TORCH_TYPES, UNIFORM, Mark

from .file import Draw, File, Scope

KINDS = {"RandomNormal": NORMAL, "RandomNormalLike": NORMAL, "RandomUniform": UNIFORM, "RandomUniformLike": UNIFORM}
_UNMARKED = Mark(site=None, shape=None)


def find_draws(file: File) -> None:
    """Those with a seed of the user's own are left alone, unless the file is to have no random node."""
    for node, scope in list(file.nodes()):
        if node.domain != "" or node.op_type not in KINDS:
            continue
        seed = node.attributes.get_float("seed")
        if seed is None:
            mark = _UNMARKED
        else:
            mark = file.export.marks.get(seed)
        if mark is None and file.export.settings.noise == "runtime":
            continue
        node.attributes.pop("seed", None)
        number = _take_number(file, node)
        draw = _standardized(file, node, scope, mark or _UNMARKED)
        draw.number = number
        file.draws.append(draw)
    file.draws.sort(key=lambda draw: draw.site.order if draw.site else math.inf)


def shift_and_scale(node: ir.Node) -> tuple[float, float]:
    """What turns a standard draw into this node's."""
    attributes = node.attributes
    if KINDS[node.op_type] == NORMAL:
        return attributes.get_float("mean", 0.0), attributes.get_float("scale", 1.0)
    low = attributes.get_float("low", 0.0)
    return low, attributes.get_float("high", 1.0) - low


def _take_number(file: File, node: ir.Node) -> int | ir.Value | None:
    """See `attach_numbers`."""
    if len(node.inputs) < 2:
        return None
    number = node.inputs[1]
    node.resize_inputs(1)
    known = file.constant(number)
    if known is None:
        return number
    file.release(number)
    return int(known[0])


def _standardized(file: File, node: ir.Node, scope: Scope, mark: Mark) -> Draw:
    """Make a random node a standard draw in the shape of a template. Its shift and scale become arithmetic."""
    b = file.builder(node)
    kind = KINDS[node.op_type]
    dtype = TORCH_TYPES.get(node.attributes.get_int("dtype", 0))
    if node.inputs:
        template = b.wrap(node.inputs[0])
        dtype = dtype or template.dtype
        shape = template.shape if mark.shape is None else mark.shape
    else:
        shape = tuple(node.attributes["shape"].as_ints())
        template = b.full(list(node.attributes["shape"].as_ints()), 0, torch.bool)
    dtype = dtype or b.wrap(node.outputs[0]).dtype or torch.float32

    shift, scale = shift_and_scale(node)
    if not node.inputs or (shift, scale) != (0, 1):
        standard = b.draw(kind, template, dtype)
        file.replace(node, standard * scale + shift)
        node = standard.raw.producer()
    elif not (node.name or "").endswith("Like"):  # which is how tract tells it from RandomNormal
        node.name = f"{file.new_name('symbolics')}/{node.op_type}"
    return Draw(node, kind, dtype, shape, scope, mark.site)
