"""Operators that add, remove, move or regroup axes."""

from __future__ import annotations

from typing import Any

import torch

from .._core.builder import Builder
from .._core.registry import DYNAMO, TORCHSCRIPT, lowers, lowers_sized
from .._core.value import Int, Ints, Value
from .windows import positions

_EMPTY_RESHAPES_FROM = 14  # the opset


def constant_axis(b: Builder, axis: Int) -> int:
    axis = b.settle(axis)
    if isinstance(axis, Value):
        raise b.refuse("its axis is computed at run time", "Pass a constant axis")
    return axis


def constant_flag(b: Builder, flag: Any, name: str) -> bool:
    if isinstance(flag, Value):
        raise b.refuse(f"`{name}` is computed at run time", "Pass True or False")
    return bool(flag)


def _order_with_last(b: Builder, x: Value, dim: Int) -> list[int]:
    axis = constant_axis(b, dim)
    if axis == -1 or x.rank == 0:
        return []
    return [*(each for each in range(b.rank(x)) if each != axis % b.rank(x)), axis % b.rank(x)]


def to_last(b: Builder, x: Value, dim: Int) -> Value:
    """Move an axis to the end. A tensor of rank 0 gains one."""
    if x.rank == 0:
        return b.reshape(x, [1]).with_shape((1,))
    order = _order_with_last(b, x, dim)
    if not order:
        return x
    return b.transpose(x, order).with_shape(tuple(map(x.static_size, order)))


def from_last(b: Builder, y: Value, x: Value, dim: Int) -> Value:
    """Undo on `y` what `to_last` did to `x`."""
    order = _order_with_last(b, x, dim)
    if x.rank == 0:
        return b.squeeze(y, [0])
    return b.transpose(y, sorted(range(len(order)), key=order.__getitem__))


def _unfold_fault(b: Builder, self: Value, dimension: Int, size: Int, step: Int) -> str | None:
    if isinstance(size, Value) or isinstance(step, Value):
        return "stock needs a constant window"
    if b.exporter == TORCHSCRIPT and (self.rank == 0 or (isinstance(dimension, int) and dimension < 0)):
        return "stock misplaces a negative axis"
    return None


@lowers("unfold", fault=_unfold_fault)
@lowers_sized("unfold")
def unfold(b: Builder, self: Value, dimension: Int, size: Int, step: Int) -> Value:
    axis = constant_axis(b, dimension)
    if self.rank == 0:
        return b.slice(b.reshape(self, [1]), 0, 0, size)
    windows = b.gather(self, positions(b, (b.size(self, axis) - size) // step + 1, step, size), axis)
    if axis == -1:
        return windows
    rank = b.rank(self)
    inner = axis % rank + 1
    return b.transpose(windows, [*range(inner), *range(inner + 1, rank + 1), inner])


@lowers("mT", only=TORCHSCRIPT)
def matrix_transpose(b: Builder, self: Value) -> Value:
    if b.rank(self) == 0:
        return b.op("Identity", self)
    *leading, rows, columns = range(b.rank(self))
    return b.transpose(self, [*leading, columns, rows])


@lowers("unflatten.int", only=TORCHSCRIPT)
def unflatten(b: Builder, self: Value, dim: Int, sizes: Ints) -> Value:
    axis = constant_axis(b, dim)
    before = b.shape(self, 0, axis)
    after = [] if axis == -1 else b.shape(self, axis + 1)
    return b.reshape(self, before, sizes, after)


def _empty_fault(b: Builder, self: Value) -> str | None:
    if self.shape is None or 0 not in self.shape or b.opset < _EMPTY_RESHAPES_FROM:
        return None
    return "stock's inference divides by the size of an empty tensor, and ends the process"


@lowers("reshape", fault=_empty_fault, only=TORCHSCRIPT)
def reshape_of_nothing(b: Builder, self: Value, shape: Ints) -> Value:
    """A size of 0 is taken as it is, beside which ONNX takes no -1."""
    sizes = b.vector(shape)
    others = b.reduce("Prod", b.op("Abs", sizes), None)
    rest = b.op("Size", self) // b.maximum(others, 1)
    return b.reshape_exactly(self, b.where(sizes < 0, rest, sizes))


@lowers("view", fault=_empty_fault, only=TORCHSCRIPT)
def view_of_nothing(b: Builder, self: Value, size: Ints) -> Value:
    return reshape_of_nothing(b, self, size)


def _shuffle_fault(b: Builder, self: Value) -> str | None:
    return "stock takes an input of unknown rank for a 4-D one" if self.rank is None else None


@lowers("pixel_shuffle", fault=_shuffle_fault, only=TORCHSCRIPT)
def pixel_shuffle(b: Builder, self: Value, upscale_factor: Int) -> Value:
    factor, (channels, height, width) = upscale_factor, (b.size(self, axis) for axis in (-3, -2, -1))
    channels = channels // (factor * factor)
    blocks = b.transpose(b.reshape(self, [-1, channels, factor, factor, height, width]), [0, 1, 4, 2, 5, 3])
    return b.reshape_exactly(blocks, b.shape(self, 0, -3), [channels, height * factor, width * factor])


@lowers("pixel_unshuffle", fault=_shuffle_fault, only=TORCHSCRIPT)
def pixel_unshuffle(b: Builder, self: Value, downscale_factor: Int) -> Value:
    factor = downscale_factor
    channels = b.size(self, -3)
    height, width = (b.size(self, axis) // factor for axis in (-2, -1))
    blocks = b.transpose(b.reshape(self, [-1, channels, height, factor, width, factor]), [0, 1, 3, 5, 2, 4])
    return b.reshape_exactly(blocks, b.shape(self, 0, -3), [channels * factor * factor, height, width])


def _listed(axes: Any) -> list[Any]:
    if isinstance(axes, list):
        return axes
    return [axes]


def _movedim_fault(b: Builder, source: Any) -> str | None:
    negative = any(isinstance(axis, int) and axis < 0 for axis in _listed(source))
    return "stock writes a negative axis into the permutation" if negative else None


@lowers("movedim.int", "movedim.intlist", "moveaxis.int", "moveaxis.intlist", fault=_movedim_fault, only=TORCHSCRIPT)
def movedim(b: Builder, self: Value, source: Any, destination: Any) -> Value:
    rank = b.rank(self)
    if rank == 0:
        return self
    sources, places = ([constant_axis(b, axis) % rank for axis in _listed(axes)] for axes in (source, destination))
    order = [axis for axis in range(rank) if axis not in sources]
    for place, axis in sorted(zip(places, sources)):
        order.insert(place, axis)
    return b.transpose(self, order)


def _permute_fault(b: Builder, dims: Ints) -> str | None:
    return _movedim_fault(b, dims)


@lowers("permute", fault=_permute_fault, only=TORCHSCRIPT)
def permute(b: Builder, self: Value, dims: Ints) -> Value:
    axes = b.items(dims)
    if axes is None:
        raise b.refuse("its axes are computed at run time", "Pass constant axes")
    return b.transpose(self, [constant_axis(b, axis) % len(axes) for axis in axes])


def _example_size(b: Builder, x: Value, dim: Int) -> int | None:
    """Of an axis whose size the TorchScript exporter does not know."""
    example = None
    if b.exporter == TORCHSCRIPT:
        example = b.example_shape(x)
    if example and isinstance(dim, int) and x.static_size(dim) is None:
        return example[dim]
    return None


def _squeeze_fault(b: Builder, self: Value, dim: Int) -> str | None:
    if b.exporter == DYNAMO and self.rank and b.results[0].rank == self.rank:
        return "stock squeezes an axis whose size is not 1"
    if b.export.settings.runtime and _example_size(b, self, dim) == 1:
        return "the target runtime has no branches of two ranks"
    if _example_size(b, self, dim) not in (None, 1):
        return "stock's branch that squeezes is invalid here, and can crash the exporter"
    return "stock's branches declare a rank that is not known" if self.rank is None else None


@lowers("squeeze.dim", fault=_squeeze_fault)
def squeeze(b: Builder, self: Value, dim: Int) -> Value:
    if self.rank is not None and b.results[0].rank == self.rank and _example_size(b, self, dim) is None:
        return self
    if b.export.settings.runtime and _example_size(b, self, dim) == 1:  # at another size it fails to run
        return b.squeeze(self, [constant_axis(b, dim)])
    shape = b.op("Shape", self)
    rank = b.op("Size", shape)
    return _without_ones(b, self, shape, kept=~b.op("Equal", b.arange(rank), b.cast(dim, torch.int64) % rank))


def _without_ones(b: Builder, x: Value, shape: Value, kept: Value) -> Value:
    """Drop the axes whose size is 1 at run time, except those marked in `kept`."""
    return b.reshape_exactly(x, b.op("Compress", shape, kept | ~b.op("Equal", shape, 1)))


@lowers("squeeze.dims", only=TORCHSCRIPT)
def squeeze_several(b: Builder, self: Value, dim: Ints) -> Value:
    rank = b.rank(self)
    listed = b.items(dim)
    if listed is None:
        raise b.refuse("its axes are computed at run time", "Pass constant axes")
    if rank:
        axes = sorted({constant_axis(b, axis) % rank for axis in listed})
    else:
        axes = []
    example = b.example_shape(self) or self.shape or ()
    is_static = all(self.static_size(axis) is not None for axis in axes)
    # The target runtimes need one rank. At another size than 1, the file then fails to run.
    if is_static or (b.export.settings.runtime and all(example[axis] == 1 or self.static_size(axis) for axis in axes)):
        return b.squeeze(self, [axis for axis in axes if (self.static_size(axis) or example[axis]) == 1])
    kept = b.const([axis not in axes for axis in range(rank)], torch.bool)
    return _without_ones(b, self, b.op("Shape", self), kept)


def _hstack_fault(b: Builder, tensors: list[Value]) -> str | None:
    if isinstance(tensors, list) and all(each.rank is not None for each in tensors):
        return "stock's If on the rank has a side that does not load where the sizes are known"
    return None


@lowers("hstack", fault=_hstack_fault, only=TORCHSCRIPT)
def hstack(b: Builder, tensors: list[Value]) -> Value:
    parts = [each if each.rank else b.reshape(each, [1]) for each in tensors]
    axis = 1 if b.rank(parts[0]) > 1 else 0
    return b.concat(parts, axis)
