"""A tensor in the graph under construction, with what is known about it at export."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Optional, Protocol, Union

import torch

Shape = tuple[Optional[int], ...]

HALF_TYPES = torch.float16, torch.bfloat16
ONNX_TYPES = {
    torch.float32: 1,
    torch.uint8: 2,
    torch.int8: 3,
    torch.int16: 5,
    torch.int32: 6,
    torch.int64: 7,
    torch.bool: 9,
    torch.float16: 10,
    torch.float64: 11,
    torch.complex64: 14,
    torch.complex128: 15,
    torch.bfloat16: 16,
}
TORCH_TYPES = {code: dtype for dtype, code in ONNX_TYPES.items()}


class Facts(NamedTuple):
    """None stands for what is not known: the dtype, the rank, or one size."""

    dtype: torch.dtype | None = None
    shape: Shape | None = None

    @property
    def rank(self) -> int | None:
        if self.shape is None:
            return None
        return len(self.shape)


class _Emitter(Protocol):
    def op(self, op_type: str, *inputs: Any, **attributes: Any) -> Value: ...


class Value:
    """Python's operators emit nodes, and plain numbers take the dtype of the value they meet.

    A lowering can count on `shape` only for its arguments: the dynamo exporter infers none for new values.
    """

    def __init__(self, builder: _Emitter, raw: Any, facts: Facts) -> None:
        self._b = builder
        self.raw = raw
        self.dtype = facts.dtype
        self.shape = facts.shape
        self.rank = facts.rank

    def static_size(self, axis: int) -> int | None:
        if not self.shape:
            return None
        return self.shape[axis]

    @property
    def is_static(self) -> bool:
        return self.static_numel is not None

    @property
    def static_numel(self) -> int | None:
        if self.shape is None or None in self.shape:
            return None
        return math.prod(size or 0 for size in self.shape)

    def with_shape(self, shape: Shape | None) -> Value:
        """The same tensor, with sizes that its maker knows and the exporter does not."""
        return Value(self._b, self.raw, Facts(self.dtype, shape))

    def __add__(self, other: Operand) -> Value:
        if not isinstance(other, Value) and other == 0:
            return self
        op_type = "Sum" if is_taken_for_zero(other) else "Add"
        return self._b.op(op_type, self, other)

    def __mul__(self, other: Operand) -> Value:
        if not isinstance(other, Value) and other == 1:
            return self
        return self._b.op("Mul", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: Operand) -> Value:
        if isinstance(other, Value):
            return self._b.op("Sub", self, other)
        return self + -other

    def __rsub__(self, other: Operand) -> Value:
        return self._b.op("Sub", other, self)

    def __truediv__(self, other: Operand) -> Value:
        if not isinstance(other, Value) and other == 1:
            return self
        return self._b.op("Div", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self._b.op("Div", other, self)

    # For integers that are not negative: ONNX rounds toward zero.
    __floordiv__ = __truediv__
    __rfloordiv__ = __rtruediv__

    def __mod__(self, other: Operand) -> Value:
        return self._b.op("Mod", self, other)

    def __rmod__(self, other: Operand) -> Value:
        return self._b.op("Mod", other, self)

    def __neg__(self) -> Value:
        return self._b.op("Neg", self)

    def __lt__(self, other: Operand) -> Value:
        return self._b.op("Less", self, other)

    def __gt__(self, other: Operand) -> Value:
        return self._b.op("Greater", self, other)

    def __and__(self, other: Value) -> Value:
        return self._b.op("And", self, other)

    def __or__(self, other: Value) -> Value:
        return self._b.op("Or", self, other)

    def __invert__(self) -> Value:
        return self._b.op("Not", self)


def is_taken_for_zero(term: Operand) -> bool:
    """onnxscript's optimizer deletes an Add of such a constant."""
    return not isinstance(term, Value) and 0 < abs(term) <= 1e-8


class Literal(list):  # type: ignore[type-arg]
    """An `int[]` that the model spells out, unlike one that it computes and that is fixed at export too."""


Operand = Union[Value, float]
Int = Union[Value, int]
# An aten `int[]`: a list, or a 1-D value when the exporter has it in one piece.
Ints = Union[Value, list[Int]]


def dtype_of(optional: Value | None) -> torch.dtype | None:
    if optional is None:
        return None
    return optional.dtype
