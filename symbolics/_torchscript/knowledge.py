"""What is fixed at export about the values of the ONNX graph under construction."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, Optional

import torch

from . import facts

KnownInts = Optional[list[Optional[int]]]

_ARITHMETIC = {
    "onnx::Add": operator.add,
    "onnx::Sub": operator.sub,
    "onnx::Mul": operator.mul,
    "onnx::Div": lambda x, y: x // y if x >= 0 and y > 0 else None,
    "onnx::Mod": lambda x, y: x % y if y else None,
}
_KEEPS_ELEMENTS = {"onnx::Identity", "onnx::Reshape", "onnx::Squeeze", "onnx::Unsqueeze"}
_LONGEST_SHAPE = 64
_DEEPEST_WALK = 100
# How many leading inputs must be nonnegative for the result to be.
_SIGN_KEEPING = {
    **dict.fromkeys(("onnx::Add", "onnx::Mul", "onnx::Div", "onnx::Mod"), 2),
    **dict.fromkeys(("onnx::Cast", "onnx::Gather", "onnx::Slice", *_KEEPS_ELEMENTS), 1),
}


class Knowledge:
    def __init__(self) -> None:
        # Values are shared, so a walk that forgot its answers would take exponential time.
        self._ints: dict[Any, KnownInts] = {}
        self._descent: dict[Any, dict[Any, bool]] = {}
        self._signs: dict[Any, bool] = {}

    def ints(self, raw: Any, depth: int = 0) -> KnownInts:
        """The elements of a small integer value; None for each unknown one, or if their number is unknown."""
        if raw not in self._ints:
            self._ints[raw] = self._follow(raw, depth + 1) if depth < _DEEPEST_WALK else None
        found = self._ints[raw]
        shape = facts.read(raw).shape
        if found is not None or shape is None or len(shape) > 1:
            return found
        length = shape[0] if shape else 1
        return None if length is None or length > _LONGEST_SHAPE else [None] * length

    def fixed_ints(self, raw: Any, depth: int = 0) -> list[int] | None:
        known = self.ints(raw, depth)
        return None if known is None or None in known else [item for item in known if item is not None]

    def is_nonnegative(self, raw: Any, depth: int = 0) -> bool:
        if raw not in self._signs:
            fixed, kind = self.fixed_ints(raw), raw.node().kind()
            operands = facts.inputs_of(raw.node())[: _SIGN_KEEPING.get(kind, 0)] if depth < _DEEPEST_WALK else []
            inherited = bool(operands) and all(self.is_nonnegative(each, depth + 1) for each in operands)
            self._signs[raw] = min(fixed) >= 0 if fixed else kind in ("onnx::Shape", "onnx::Size") or inherited
        return self._signs[raw]

    def descends(self, raw: Any, is_source: Callable[[Any], bool]) -> bool:
        """Whether a value is computed from the elements of a source."""
        answers, pending = self._descent.setdefault(is_source, {}), [raw]
        while pending:
            value = pending[-1]
            node = value.node()
            inputs = [] if node.kind() in facts.READS_NO_ELEMENTS else facts.inputs_of(node)
            inputs += [each for block in node.blocks() for each in block.outputs()]
            if value not in answers and (open_ := [each for each in inputs if each not in answers]):
                pending += open_
            elif pending.pop() not in answers:
                answers[value] = is_source(value) or any(answers[each] for each in inputs)
        return answers[raw]

    def _follow(self, raw: Any, depth: int) -> KnownInts:
        node = raw.node()
        kind, inputs = node.kind(), facts.inputs_of(node)
        if kind == "onnx::Constant":
            value = facts.constant(raw)
            small = isinstance(value, torch.Tensor) and value.dim() < 2 and value.numel() <= _LONGEST_SHAPE
            return value.flatten().tolist() if small and (value.numel() == 0 or not value.is_floating_point()) else None
        if kind == "onnx::Shape" and not node.attributeNames():
            shape = facts.read(inputs[0]).shape
            return None if shape is None else list(shape)
        if kind == "onnx::Size":
            known = self.ints(inputs[0], depth)
            return None if known is None else [len(known)]
        if (facts.read(raw).rank or 0) > 1:
            return None
        if kind in _KEEPS_ELEMENTS or (kind == "onnx::Cast" and facts.read(raw).dtype == torch.int64):
            return self.ints(inputs[0], depth)
        if kind in ("prim::ListConstruct", "onnx::Concat"):
            parts = [self.ints(each, depth) for each in inputs]
            if kind == "prim::ListConstruct":
                parts = [part if part and len(part) == 1 else [None] for part in parts]
            return None if None in parts else [item for part in parts for item in part or []]
        if kind in ("onnx::Gather", "onnx::Slice"):
            return self._select(kind, inputs, depth)
        if kind in _ARITHMETIC and facts.read(raw).dtype == torch.int64:
            left, right = (self.ints(each, depth) for each in inputs)
            if left and right and len(left) == len(right):
                return [None if None in pair else _ARITHMETIC[kind](*pair) for pair in zip(left, right)]
        return None

    def _select(self, kind: str, inputs: list[Any], depth: int) -> KnownInts:
        source = self.ints(inputs[0], depth)
        picks = [pick for each in inputs[1:] if (pick := self.fixed_ints(each, depth))]
        if source is None or not picks or len(picks) < len(inputs) - 1:
            return None
        if kind == "onnx::Gather":
            valid = all(-len(source) <= index < len(source) for index in picks[0])
            return [source[index] for index in picks[0]] if valid else None
        return source[picks[0][0] : picks[1][0] : picks[3][0] if len(picks) > 3 else 1]
