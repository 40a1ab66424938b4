"""The ONNX nodes that the exporter folds into wrong constants. Each gets a form that comes out right."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import torch

from onnxscript_ops._interface import LOWEST_OPSET, Builder, Value

from ..private_torch import GraphContext
from .builder import TorchScriptBuilder
from .conversion import Conversion

_FOLDED = {
    *"Param Constant ConstantOfShape Shape Size Range Slice Concat Squeeze Unsqueeze Transpose Reshape Expand".split(),
    *"Tile Gather Cast Add Sub Mul Div Mod Neg Sqrt Softmax Equal Greater Less Where".split(),
    *"ReduceL1 ReduceL2 ReduceProd".split(),
}


def add_node(
    conversion: Conversion, g: GraphContext, op_type: str, inputs: Sequence[object], named: Mapping[str, object]
) -> torch.Value | None:
    """In the place of one node. None if that is not folded, or is folded right."""
    values = [each for each in inputs if isinstance(each, torch.Value)]
    if op_type not in _MENDS or len(values) < len(inputs) or g.opset < LOWEST_OPSET:
        return None
    known = conversion.known
    if known.descends(values[0], conversion.varies) or known.descends(values[0], _stays_a_node):
        return None
    b = TorchScriptBuilder(g, conversion)
    mend, reason = _MENDS[op_type]
    made = mend(b, *map(b.wrap, values), **named)
    if made is None:
        return None
    assert conversion.node is not None
    conversion.record_once(conversion.node, reason)
    return made.raw


def _stays_a_node(value: torch.Value) -> bool:
    return value.node().kind().partition("::")[2] not in _FOLDED


def _slice(b: Builder, x: Value, starts: Value, ends: Value, *axes_and_steps: Value, **_: object) -> Value | None:
    """A start before the first element would count from the end twice."""
    known = [b.known_ints(each) for each in (starts, *axes_and_steps)]
    if x.shape is None or len(known) < 2 or any(each is None or len(each) != 1 for each in known):
        return None
    start, axis, *step = (each[0] for each in known if each)
    if start is None or axis is None or step not in ([], [1]):
        return None
    length = x.shape[axis]
    if length is None or start >= -length:
        return None
    return b.op("Slice", x, b.const([0]), ends, *axes_and_steps)


def _squeeze(
    b: Builder, x: Value, axes: Value | None = None, axes_i: Sequence[int] | None = None, **_: object
) -> Value | None:
    """Without axes nothing would be squeezed, and of several, each would shift the later ones."""
    if x.shape is None or None in x.shape:
        return None
    if axes is None and axes_i is None:
        places = [axis for axis, size in enumerate(x.shape) if size == 1]
    else:
        places = _several_axes(axes_i if axes is None else b.known_ints(axes), len(x.shape))
    if not places:
        return None
    for place in sorted(places, reverse=True):
        x = b.squeeze(x, [place])
    return x


def _several_axes(given: Sequence[int | None] | None, rank: int) -> list[int]:
    """Counted from the front. Empty unless there are two or more, and all are known."""
    if given is None or len(given) < 2 or None in given:
        return []
    return [axis % rank for axis in given if axis is not None]


def _product(b: Builder, x: Value, axes: Value | None = None, keepdims_i: int = 1, **_: object) -> Value | None:
    """Axes that are an input would be overlooked. The exporter folds no Identity."""
    if axes is None or x.rank in (0, 1):
        return None
    return b.op("ReduceProd", b.op("Identity", x), axes, keepdims=keepdims_i)


_MENDS: dict[str, tuple[Callable[..., Value | None], str]] = {
    "Slice": (_slice, "stock misplaces a slice of a constant that starts before its first element"),
    "Squeeze": (_squeeze, "stock folds this squeezed constant into another shape"),
    "ReduceProd": (_product, "stock folds this constant into the product of all its elements"),
}
