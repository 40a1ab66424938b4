"""Rank, size and dtype rules for the ONNX nodes at which the exporter's own inference gives up."""

from __future__ import annotations

import math
from typing import Any, Callable, Optional

import torch

from onnxscript_ops._interface import Facts, Shape

from .. import facts
from ..knowledge import Knowledge
from . import tensor_lists

_Rule = Callable[[Knowledge, Any, list[Any]], Optional[Shape]]


def infer(known: Knowledge, node: Any) -> Facts | None:
    """What holds for every output of a new node, if there is a rule for its kind."""
    kind, inputs = node.kind().removeprefix("onnx::"), facts.inputs_of(node)
    if kind == "SequenceAt":
        return tensor_lists.element_facts(known, inputs[0])
    if kind == "ConcatFromSequence":
        return _joined(node, tensor_lists.element_facts(known, inputs[0]))
    if kind not in _RULES or not inputs:
        return None
    dtype = None if kind in ("ConstantOfShape", "TopK") else facts.read(inputs[0]).dtype
    return Facts(dtype, _RULES[kind](known, node, inputs))


def _joined(node: Any, element: Facts) -> Facts:
    if element.shape is None:
        return element
    shape = list(element.shape)
    if facts.attribute(node, "new_axis"):
        shape.insert(node.i("axis") % (len(shape) + 1), None)
    elif shape:
        shape[node.i("axis")] = None
    return Facts(element.dtype, tuple(shape))


def _reshape(known: Knowledge, node: Any, inputs: list[Any]) -> Shape | None:
    old, sizes = facts.read(inputs[0]).shape, known.ints(inputs[1])
    if sizes is None:
        return None
    if not facts.attribute(node, "allowzero"):
        sizes = [(old[i] if old and i < len(old) else None) if size == 0 else size for i, size in enumerate(sizes)]
    rest = None
    if old is not None and None not in old and all(sizes):
        rest = math.prod(filter(None, old)) // abs(math.prod(filter(None, sizes))) if all(old) else 0
    return tuple(rest if size == -1 else size for size in sizes)


def _of_given_shape(known: Knowledge, node: Any, inputs: list[Any]) -> Shape | None:
    sizes = known.ints(inputs[0])
    return None if sizes is None else tuple(sizes)


def _broadcast(*shapes: Any) -> Shape | None:
    if any(shape is None for shape in shapes):
        return None
    rank = max(map(len, shapes))
    axes = zip(*([1] * (rank - len(shape)) + list(shape) for shape in shapes))
    return tuple(
        next((size for size in sizes if size not in (None, 1)), None if None in sizes else 1) for sizes in axes
    )


def _expand(known: Knowledge, node: Any, inputs: list[Any]) -> Shape | None:
    return _broadcast(facts.read(inputs[0]).shape, known.ints(inputs[1]))


def _elementwise(known: Knowledge, node: Any, inputs: list[Any]) -> Shape | None:
    return _broadcast(*(facts.read(each).shape for each in inputs))


def _tile(known: Knowledge, node: Any, inputs: list[Any]) -> Shape | None:
    old, repeats = facts.read(inputs[0]).shape, known.ints(inputs[1])
    if old is None or repeats is None:
        return _forget(old if repeats is None else tuple(repeats))
    return tuple(None if size is None or times is None else size * times for size, times in zip(old, repeats))


def _forget(shape: Shape | None, axes: list[int] | None = None) -> Shape | None:
    """The same rank, with unknown sizes on `axes`, or on all axes if that is None."""
    if not shape:
        return shape
    changed = range(len(shape)) if axes is None else [axis % len(shape) for axis in axes]
    return tuple(None if axis in changed else size for axis, size in enumerate(shape))


def _pad(known: Knowledge, node: Any, inputs: list[Any]) -> Shape | None:
    old, pads = facts.read(inputs[0]).shape, known.ints(inputs[1]) if len(inputs) in (2, 3) else None
    if old is None or pads is None or len(pads) != 2 * len(old):
        return _forget(old)
    parts = zip(old, pads, pads[len(old) :])
    return tuple(None if None in part else sum(filter(None, part)) for part in parts)


def _resize(known: Knowledge, node: Any, inputs: list[Any]) -> Shape | None:
    old = facts.read(inputs[0]).shape
    if len(inputs) == 4 and not node.hasAttribute("axes") and (sizes := known.ints(inputs[3])):
        return tuple(sizes)
    scales = facts.constant(inputs[2]) if len(inputs) == 3 else None
    if not isinstance(scales, torch.Tensor) or node.hasAttribute("axes"):
        return _forget(old)
    return _forget(old or (None,) * len(scales), [axis for axis, scale in enumerate(scales.tolist()) if scale != 1])


def _slice(known: Knowledge, node: Any, inputs: list[Any]) -> Shape | None:
    return _forget(facts.read(inputs[0]).shape, known.fixed_ints(inputs[3]) if len(inputs) > 3 else None)


def _along_axis(known: Knowledge, node: Any, inputs: list[Any]) -> Shape | None:
    axis = facts.attribute(node, "axis")
    return None if axis is None else _forget(facts.read(inputs[0]).shape, [axis])


def _concat(known: Knowledge, node: Any, inputs: list[Any]) -> Shape | None:
    shapes = [facts.read(each).shape for each in inputs]
    ranked = [shape for shape in shapes if shape]
    if not ranked or len({len(shape) for shape in ranked}) > 1:
        return None
    shape = [next((size for size in sizes if size is not None), None) for sizes in zip(*ranked)]
    lengths = [each[node.i("axis")] if each else None for each in shapes]
    shape[node.i("axis")] = None if None in lengths else sum(filter(None, lengths))
    return tuple(shape)


def _conv(known: Knowledge, node: Any, inputs: list[Any]) -> Shape | None:
    image, kernel = facts.read(inputs[0]).shape, facts.read(inputs[1]).shape
    if not kernel:
        return _forget(image)
    channels = kernel[0] if node.kind() == "onnx::Conv" else kernel[1] and kernel[1] * facts.attribute(node, "group", 1)
    return (image[0] if image else None, channels, *[None] * (len(kernel) - 2))


def _grid_sample(known: Knowledge, node: Any, inputs: list[Any]) -> Shape | None:
    image, grid = (facts.read(each).shape for each in inputs)
    return (grid[0], image[1] if image else None, *grid[1:-1]) if grid else _forget(image)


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
