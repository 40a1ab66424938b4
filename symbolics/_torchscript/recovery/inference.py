"""Rank, size and dtype rules for the ONNX nodes at which the exporter's own inference gives up.

After `F.pad(x, [0, x.size(1)])`, for example, the exporter knows no rank, and `group_norm` then fails with "unknown
input rank". Each rule gives a node's shape, with None for what stays unknown.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Callable, Optional

import torch

from onnxscript_ops._interface import Facts, Shape

from ..graph import facts
from . import tensor_lists
from .knowledge import Knowledge

_Rule = Callable[[Knowledge, torch.Node, list[torch.Value]], Optional[Shape]]
_OWN_DTYPE = ("ConstantOfShape", "TopK")  # the others give that of their first input


def infer(known: Knowledge, node: torch.Node) -> Facts | None:
    """What holds for every output of a new node, if there is a rule for its kind."""
    kind = node.kind().removeprefix("onnx::")
    inputs = facts.inputs_of(node)
    if kind == "SequenceAt":
        return tensor_lists.element_facts(known, inputs[0])
    if kind == "ConcatFromSequence":
        return _joined(node, tensor_lists.element_facts(known, inputs[0]))
    if kind not in _RULES or not inputs:
        return None
    shape = _RULES[kind](known, node, inputs)
    if kind in _OWN_DTYPE:
        return Facts(None, shape)
    return Facts(facts.read(inputs[0]).dtype, shape)


def _joined(node: torch.Node, element: Facts) -> Facts:
    """The result of a ConcatFromSequence over tensors like `element`."""
    if element.shape is None:
        return element
    shape = list(element.shape)
    if facts.attribute(node, "new_axis"):
        shape.insert(node.i("axis") % (len(shape) + 1), None)
    elif shape:
        shape[node.i("axis")] = None
    return Facts(element.dtype, tuple(shape))


# Arithmetic on sizes that may be unknown


def _sum(sizes: Iterable[int | None]) -> int | None:
    total = 0
    for size in sizes:
        if size is None:
            return None
        total += size
    return total


def _product(sizes: Iterable[int | None]) -> int | None:
    factors = list(sizes)
    if None in factors:
        return None
    return math.prod(factor or 0 for factor in factors)


def _size(shape: Shape | None, axis: int) -> int | None:
    if not shape or axis >= len(shape):
        return None
    return shape[axis]


def _first_known(sizes: Iterable[int | None]) -> int | None:
    return next((size for size in sizes if size is not None), None)


def _forget(shape: Shape | None, axes: Sequence[int] | None = None) -> Shape | None:
    """The same rank, with unknown sizes on `axes`, or on all axes if that is None."""
    if not shape:
        return shape
    if axes is None:
        return (None,) * len(shape)
    sizes = list(shape)
    for axis in axes:
        sizes[axis % len(sizes)] = None
    return tuple(sizes)


def _broadcast(*shapes: Sequence[int | None] | None) -> Shape | None:
    ranked = [shape for shape in shapes if shape is not None]
    if len(ranked) < len(shapes):
        return None
    rank = max(map(len, ranked))
    aligned = [[*[1] * (rank - len(shape)), *shape] for shape in ranked]
    return tuple(map(_broadcast_size, zip(*aligned)))


def _broadcast_size(sizes: Sequence[int | None]) -> int | None:
    others = [size for size in sizes if size != 1]
    if not others:
        return 1
    return _first_known(others)


# The rules


def _reshape(known: Knowledge, node: torch.Node, inputs: list[torch.Value]) -> Shape | None:
    old = facts.shape_of(inputs[0])
    given = known.ints(inputs[1])
    if given is None:
        return None
    sizes = list(given)
    for axis, size in enumerate(given):
        if size == 0 and not facts.attribute(node, "allowzero"):  # which copies the input's
            sizes[axis] = _size(old, axis)
    rest = _rest(old, sizes)
    return tuple(rest if size == -1 else size for size in sizes)


def _rest(old: Shape | None, sizes: Sequence[int | None]) -> int | None:
    """The size that -1 stands for."""
    if old is None:
        return None
    elements = _product(old)
    others = _product(sizes)
    if elements is None or not others:
        return None
    return elements // abs(others)


def _of_given_shape(known: Knowledge, node: torch.Node, inputs: list[torch.Value]) -> Shape | None:
    sizes = known.ints(inputs[0])
    if sizes is None:
        return None
    return tuple(sizes)


def _expand(known: Knowledge, node: torch.Node, inputs: list[torch.Value]) -> Shape | None:
    return _broadcast(facts.shape_of(inputs[0]), known.ints(inputs[1]))


def _elementwise(known: Knowledge, node: torch.Node, inputs: list[torch.Value]) -> Shape | None:
    return _broadcast(*map(facts.shape_of, inputs))


def _tile(known: Knowledge, node: torch.Node, inputs: list[torch.Value]) -> Shape | None:
    old = facts.shape_of(inputs[0])
    repeats = known.ints(inputs[1])
    if repeats is None:
        return _forget(old)
    if old is None:
        return (None,) * len(repeats)
    return tuple(map(_product, zip(old, repeats)))


def _pad(known: Knowledge, node: torch.Node, inputs: list[torch.Value]) -> Shape | None:
    old = facts.shape_of(inputs[0])
    if old is None or len(inputs) not in (2, 3):  # a fourth input picks the axes
        return _forget(old)
    pads = known.ints(inputs[1])
    if pads is None or len(pads) != 2 * len(old):
        return _forget(old)
    before = pads[: len(old)]
    after = pads[len(old) :]
    return tuple(map(_sum, zip(old, before, after)))


def _resize(known: Knowledge, node: torch.Node, inputs: list[torch.Value]) -> Shape | None:
    """Its third input has scales, or its fourth sizes."""
    old = facts.shape_of(inputs[0])
    if node.hasAttribute("axes") or len(inputs) not in (3, 4):
        return _forget(old)
    if len(inputs) == 4:
        sizes = known.ints(inputs[3])
        if sizes:
            return tuple(sizes)
        return _forget(old)
    scales = facts.constant(inputs[2])
    if not isinstance(scales, torch.Tensor):
        return _forget(old)
    scaled_axes = [axis for axis, scale in enumerate(scales.tolist()) if scale != 1]
    return _forget(old or (None,) * len(scales), scaled_axes)


def _slice(known: Knowledge, node: torch.Node, inputs: list[torch.Value]) -> Shape | None:
    old = facts.shape_of(inputs[0])
    if len(inputs) < 4:  # no axes are given
        return _forget(old)
    return _forget(old, known.fixed_ints(inputs[3]))


def _along_axis(known: Knowledge, node: torch.Node, inputs: list[torch.Value]) -> Shape | None:
    if not node.hasAttribute("axis"):
        return None
    return _forget(facts.shape_of(inputs[0]), [node.i("axis")])


def _concat(known: Knowledge, node: torch.Node, inputs: list[torch.Value]) -> Shape | None:
    shapes = list(map(facts.shape_of, inputs))
    ranked = [shape for shape in shapes if shape]
    if len(set(map(len, ranked))) != 1:
        return None
    sizes = list(map(_first_known, zip(*ranked)))
    sizes[node.i("axis")] = _sum(_size(shape, node.i("axis")) for shape in shapes)
    return tuple(sizes)


def _conv(known: Knowledge, node: torch.Node, inputs: list[torch.Value]) -> Shape | None:
    image = facts.shape_of(inputs[0])
    kernel = facts.shape_of(inputs[1])
    if not kernel:
        return _forget(image)
    channels = kernel[0]
    if node.kind() == "onnx::ConvTranspose":
        channels = _product([kernel[1], facts.attribute(node, "group", 1)])
    return (_size(image, 0), channels, *[None] * (len(kernel) - 2))


def _grid_sample(known: Knowledge, node: torch.Node, inputs: list[torch.Value]) -> Shape | None:
    image, grid = map(facts.shape_of, inputs)
    if not grid:
        return _forget(image)
    return (grid[0], _size(image, 1), *grid[1:-1])


_RULES: dict[str, _Rule] = {
    "Reshape": _reshape,
    "ConstantOfShape": _of_given_shape,
    "Expand": _expand,
    "Tile": _tile,
    "Pad": _pad,
    "Resize": _resize,
    "Slice": _slice,
    "Split": _along_axis,
    "TopK": _along_axis,
    "Concat": _concat,
    "GridSample": _grid_sample,
    "Conv": _conv,
    "ConvTranspose": _conv,
    "Range": lambda known, node, inputs: (None,),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div"), _elementwise),
}
