"""Operators that run along one axis: repeat_interleave, roll, diff and cumsum."""

from __future__ import annotations

import torch

from .._core.aten import torch_version
from .._core.builder import Builder
from .._core.registry import DYNAMO, TORCHSCRIPT, lowers
from .._core.value import HALF_TYPES, Int, Ints, Value
from .axes import constant_axis

_MIXED_UP = "stock mixes up the dynamic axes beside the repeated one"


def _repeat_fault(b: Builder, self: Value, repeats: Int, dim: Int | None) -> str | None:
    if torch_version() < (2, 1) and not self.is_static:
        return _MIXED_UP
    if b.exporter == DYNAMO:
        return "stock repeats the wrong axis when the count is computed" if isinstance(repeats, Value) else None
    if not isinstance(repeats, Value) or repeats.rank == 0 or repeats.shape == (1,) or self.shape is None:
        is_plain = self.is_static and not isinstance(repeats, Value)
        if isinstance(dim, int) and dim < 0 and not is_plain:
            return "stock misplaces a negative axis"
        return None
    if b.opset >= 13 and isinstance(dim, int) and dim >= 0 and self.shape[dim] is None:
        fits = None not in self.shape[dim + 1 :]
    else:
        fits = self.is_static and repeats.is_static and dim is not None
    return None if fits else _MIXED_UP


@lowers("repeat_interleave.self_Tensor", fault=_repeat_fault, only=TORCHSCRIPT)
@lowers("repeat_interleave.self_int", fault=_repeat_fault)
def repeat_interleave(b: Builder, self: Value, repeats: Int, dim: Int | None) -> Value:
    if dim is None:
        x = b.reshape(self, [-1])
        axis = 0
    else:
        x = self
        axis = constant_axis(b, dim)
    size = b.size(x, axis)
    if isinstance(repeats, Value) and repeats.rank != 0:
        return b.gather(x, _repeated_positions(b, b.expand(repeats, [size])), axis)
    grid = b.expand(b.unsqueeze(b.arange(size), [1]), [1, repeats])
    return b.gather(x, b.reshape(grid, [-1]), axis)


def _counts_fault(b: Builder, repeats: Value) -> str | None:
    return "stock takes only int64 counts" if repeats.dtype == torch.int32 else None


@lowers("repeat_interleave.Tensor", only=TORCHSCRIPT)
@lowers("repeat_interleave.Tensor", fault=_counts_fault, only=DYNAMO)
def repeated_positions(b: Builder, repeats: Value) -> Value:
    return b.cast_like(_repeated_positions(b, repeats), repeats)


def _repeated_positions(b: Builder, repeats: Value) -> Value:
    """Mark where each run starts; a running count of the marks then numbers the runs."""
    counts = b.cast(repeats, torch.int64)
    present = b.reshape(b.op("NonZero", counts), [-1])
    starts = b.gather(b.op("CumSum", counts, b.const(0), exclusive=1), present)
    blank = b.full([b.reduce("Sum", counts, None)], 0, torch.int64)
    marks = b.op("ScatterElements", blank, starts, b.full(b.op("Shape", starts), 1, torch.int64), axis=0)
    return b.gather(present, b.op("CumSum", marks, b.const(0)) - 1)


def _roll_fault(b: Builder, self: Value, shifts: Ints, dims: Ints) -> str | None:
    if not isinstance(shifts, list) or not isinstance(dims, list) or not dims or Value in map(type, (*shifts, *dims)):
        return "stock takes only constant shifts along given axes" if b.exporter == TORCHSCRIPT else None
    sizes = (self.static_size(constant_axis(b, axis)) for axis in dims)
    fits = all(abs(constant_axis(b, shift)) <= (size or 1) for shift, size in zip(shifts, sizes))
    return None if fits else "stock does not roll by more than the axis is long"


@lowers("roll", fault=_roll_fault)
def roll(b: Builder, self: Value, shifts: Ints, dims: Ints) -> Value:
    amounts = b.items(shifts)
    axes = b.items(dims)
    if amounts is None or axes is None:
        raise b.refuse("its axes are computed at run time", "Pass constant axes")
    y = self if axes else b.reshape(self, [-1])
    for shift, axis in zip(amounts, (constant_axis(b, each) for each in axes or [0])):
        if axes:
            size = b.size(self, axis)
        else:
            size = b.product(b.shape(self))
        cut = size - b.cast_operand(shift, torch.int64) % b.maximum(size, 1)
        y = b.concat([b.slice(y, axis, cut), b.slice(y, axis, 0, cut)], axis)
    if axes:
        return y
    return b.reshape_exactly(y, b.shape(self))


@lowers("diff", only=TORCHSCRIPT)
def diff(b: Builder, self: Value, n: Int, dim: Int, prepend: Value | None, append: Value | None) -> Value:
    axis = constant_axis(b, dim)
    order = b.settle(n)
    if isinstance(order, Value):
        raise b.refuse("its order `n` is computed at run time", "Pass a constant")
    if order == 0:
        return self
    parts = [part for part in (prepend, self, append) if part]
    dtype = self.dtype
    for part in parts:
        if dtype and part.dtype:
            dtype = torch.promote_types(dtype, part.dtype)
        else:
            dtype = None
    y = b.concat([b.cast(part, dtype) if dtype else part for part in parts], axis)
    for _ in range(order):
        op_type = "Xor" if dtype == torch.bool else "Sub"
        y = b.op(op_type, b.slice(y, axis, 1), b.slice(y, axis, 0, -1))
    return y


def _summed_dtype(x: Value, dtype: torch.dtype | None) -> torch.dtype | None:
    if dtype:
        return dtype
    if x.dtype and not x.dtype.is_floating_point:
        return torch.int64
    return x.dtype


def _cumsum_fault(b: Builder, self: Value, dtype: torch.dtype | None) -> str | None:
    if _summed_dtype(self, dtype) != self.dtype and (b.exporter == TORCHSCRIPT or dtype is None):
        return "stock sums in the input's dtype"
    if self.dtype in HALF_TYPES and b.opset < 14:
        return "CumSum takes no 16-bit floats before opset 14"
    return None


@lowers("cumsum", fault=_cumsum_fault)
def cumsum(b: Builder, self: Value, dim: Int, dtype: torch.dtype | None) -> Value:
    dtype = _summed_dtype(self, dtype)
    if dtype is None:
        return b.op("CumSum", self, b.cast(dim, torch.int64))
    x = b.cast(self, dtype)
    if self.rank == 0:
        return x
    if dtype.is_floating_point:
        work = torch.promote_types(dtype, torch.float32)
    else:
        work = torch.int64
    return b.cast(b.op("CumSum", b.cast(x, work), b.cast(dim, torch.int64)), dtype)
