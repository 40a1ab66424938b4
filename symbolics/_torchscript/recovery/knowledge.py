"""What is fixed at export about the values of the ONNX graph under construction."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Optional

import torch

from ..graph import facts

KnownInts = Optional[list[Optional[int]]]
IsSource = Callable[[torch.Value], bool]


def _divided(x: int, y: int) -> int | None:
    """ONNX and Python round a negative quotient differently."""
    if x < 0 or y <= 0:
        return None
    return x // y


def _remainder(x: int, y: int) -> int | None:
    if y == 0:
        return None
    return x % y


_ARITHMETIC: dict[str, Callable[[int, int], int | None]] = {
    "onnx::Add": operator.add,
    "onnx::Sub": operator.sub,
    "onnx::Mul": operator.mul,
    "onnx::Div": _divided,
    "onnx::Mod": _remainder,
}
_KEEPS_ELEMENTS = {"onnx::Identity", "onnx::Reshape", "onnx::Squeeze", "onnx::Unsqueeze"}
_LONGEST_SHAPE = 64
_DEEPEST_WALK = 100
# Which inputs must be nonnegative for the result to be.
_SIGN_KEEPING = {
    f"onnx::{name}": deciding
    for names, deciding in (
        ("Shape Size Abs Relu ArgMax ArgMin NonZero Multinomial", slice(0)),
        ("Identity Reshape Squeeze Unsqueeze Flatten Expand Tile Transpose Slice Split Cast Floor Ceil", slice(1)),
        ("Gather GatherElements GatherND ReduceSum ReduceMax ReduceMin CumSum", slice(1)),
        ("Add Mul Div Mod Min Concat", slice(None)),
        ("Where", slice(1, None)),
        ("Range", slice(0, None, 2)),
    )
    for name in names.split()
}


class Knowledge:
    """`depth` counts the steps that a question has gone back through the graph."""

    def __init__(self) -> None:
        self.weights: Mapping[str, torch.Tensor] = {}  # by the names of the graph's inputs
        # Values are shared, so a walk that forgot its answers would take exponential time.
        self._ints: dict[torch.Value, KnownInts] = {}
        self._descent: dict[IsSource, dict[torch.Value, bool]] = {}
        self._signs: dict[torch.Value, bool] = {}

    def ints(self, value: torch.Value, depth: int = 0) -> KnownInts:
        """The elements of a small integer value; None for each unknown one, or if their number is unknown."""
        if value not in self._ints:
            self._ints[value] = self._follow(value, depth + 1)
        if self._ints[value] is not None:
            return self._ints[value]
        return _unknown_elements(value)

    def fixed_ints(self, value: torch.Value, depth: int = 0) -> list[int] | None:
        """The elements, if all of them are known."""
        known = self.ints(value, depth)
        if known is None or None in known:
            return None
        return [item for item in known if item is not None]

    def is_nonnegative(self, value: torch.Value, depth: int = 0) -> bool:
        if value not in self._signs:
            self._signs[value] = self._follow_the_sign(value, depth)
        return self._signs[value]

    def _follow_the_sign(self, value: torch.Value, depth: int) -> bool:
        fixed = self.fixed_ints(value)
        node = value.node()
        kind = node.kind()
        if fixed:
            return min(fixed) >= 0
        if kind in ("onnx::Constant", "onnx::ConstantOfShape"):
            return _has_no_negative(facts.attribute(node, "value"))
        if kind == "prim::Param" and value.debugName() in self.weights:
            return _has_no_negative(self.weights[value.debugName()])
        if facts.read(value).dtype in (torch.bool, torch.uint8) or (kind == "onnx::TopK" and value.offset() == 1):
            return True
        if kind not in _SIGN_KEEPING or depth >= _DEEPEST_WALK:
            return False
        operands = facts.inputs_of(node)[_SIGN_KEEPING[kind]]
        return all(self.is_nonnegative(each, depth + 1) for each in operands)

    def descends(self, value: torch.Value, is_source: IsSource) -> bool:
        """Whether a value is computed from the elements of a source."""
        answers = self._descent.setdefault(is_source, {})
        pending = [value]  # a stack, since a graph can be deeper than Python's recursion
        while pending:
            current = pending.pop()
            if current in answers:
                continue
            parents = _read_elementwise(current.node())
            unanswered = [each for each in parents if each not in answers]
            if unanswered:
                pending += [current, *unanswered]
            else:
                answers[current] = is_source(current) or any(answers[each] for each in parents)
        return answers[value]

    def _follow(self, value: torch.Value, depth: int) -> KnownInts:
        """The elements of an integer scalar or vector, from those of its node's inputs."""
        if depth > _DEEPEST_WALK:
            return None
        node = value.node()
        kind = node.kind()
        inputs = facts.inputs_of(node)
        if kind == "onnx::Constant":
            return _elements_of(facts.constant(value))
        if kind == "onnx::Shape" and not node.attributeNames():
            shape = facts.shape_of(inputs[0])
            if shape is None:
                return None
            return list(shape)
        if kind == "onnx::Size":
            known = self.ints(inputs[0], depth)
            if known is None:
                return None
            return [len(known)]

        own = facts.read(value)
        if (own.rank or 0) > 1:
            return None
        if kind in _KEEPS_ELEMENTS or (kind == "onnx::Cast" and own.dtype == torch.int64):
            return self.ints(inputs[0], depth)
        if kind == "prim::ListConstruct":
            return [_only_element(self.ints(each, depth)) for each in inputs]
        if kind == "onnx::Concat":
            return self._joined(inputs, depth)
        if kind in ("onnx::Gather", "onnx::Slice"):
            return self._selected(kind, inputs, depth)
        if kind in _ARITHMETIC and own.dtype == torch.int64:
            left, right = (self.ints(each, depth) for each in inputs)
            return _computed(_ARITHMETIC[kind], left, right)
        return None

    def _joined(self, inputs: list[torch.Value], depth: int) -> KnownInts:
        parts = [self.ints(each, depth) for each in inputs]
        if None in parts:
            return None
        return [item for part in parts for item in part or []]

    def _selected(self, kind: str, inputs: list[torch.Value], depth: int) -> KnownInts:
        """What a Gather or a Slice with fixed indices takes from a known vector."""
        source = self.ints(inputs[0], depth)
        known = [self.fixed_ints(each, depth) for each in inputs[1:]]
        picks = [pick for pick in known if pick]
        if source is None or not picks or len(picks) < len(known):
            return None
        if kind == "onnx::Slice":  # starts, ends, and perhaps axes and steps
            step = picks[3][0] if len(picks) > 3 else 1
            return source[picks[0][0] : picks[1][0] : step]
        if not all(-len(source) <= index < len(source) for index in picks[0]):
            return None
        return [source[index] for index in picks[0]]


def _read_elementwise(node: torch.Node) -> list[torch.Value]:
    """The values on whose elements a node's results hang."""
    from_bodies = [each for block in node.blocks() for each in block.outputs()]
    if node.kind() in facts.READS_NO_ELEMENTS:
        return from_bodies
    return facts.inputs_of(node) + from_bodies


def _unknown_elements(value: torch.Value) -> KnownInts:
    """One None for each element of a scalar or a short vector."""
    shape = facts.shape_of(value)
    if shape is None or len(shape) > 1:
        return None
    (length,) = shape or (1,)
    if length is None or length > _LONGEST_SHAPE:
        return None
    return [None] * length


def _elements_of(constant: object) -> KnownInts:
    if not isinstance(constant, torch.Tensor) or constant.dim() > 1 or constant.numel() > _LONGEST_SHAPE:
        return None
    if constant.is_floating_point() and constant.numel() > 0:  # the exporter makes an empty list a float tensor
        return None
    return constant.flatten().tolist()


def _only_element(known: KnownInts) -> int | None:
    if known is None or len(known) != 1:
        return None
    return known[0]


def _computed(operation: Callable[[int, int], int | None], left: KnownInts, right: KnownInts) -> KnownInts:
    """An operation element by element, with None where either side is unknown."""
    if not left or not right or len(left) != len(right):
        return None
    results: list[int | None] = []
    for x, y in zip(left, right):
        if x is None or y is None:
            results.append(None)
        else:
            results.append(operation(x, y))
    return results


def _has_no_negative(constant: object) -> bool:
    return isinstance(constant, torch.Tensor) and bool((constant >= 0).all())
