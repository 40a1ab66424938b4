"""Shape arithmetic, mostly in scripted models.

Stock treats a list of integers now as a 1-D tensor and now as a sequence, so that `a + b` adds
elements and `append` gives an invalid file. Here such a list is always a 1-D tensor. These
declarations match only lists of integers and single numbers; tensors go to stock untouched.
"""

from __future__ import annotations

import torch

from .._core.builder import END, Builder
from .._core.registry import TORCHSCRIPT, always, lowers
from .._core.value import Int, Ints, Operand, Value

_FAULT = always("stock mistakes a list of integers for a tensor or a sequence")


@lowers("add.t", fault=_FAULT, only=TORCHSCRIPT)
def join(b: Builder, a: Ints, b_: Ints) -> Value:
    return b.vector(a, b_)


@lowers("append.t", fault=_FAULT, only=TORCHSCRIPT)
def append(b: Builder, self: Ints, el: Int) -> Value:
    return b.vector(self, [el])


@lowers("insert.t", fault=_FAULT, only=TORCHSCRIPT)
def insert(b: Builder, self: Ints, idx: Int, el: Int) -> Value:
    whole = b.vector(self)
    return b.vector(b.slice(whole, 0, 0, idx), [el], b.slice(whole, 0, idx))


@lowers("mul.left_t", "mul.right_", "mul_.t", fault=_FAULT, only=TORCHSCRIPT)
def repeat(b: Builder, l: Ints, n: Int) -> Value:  # noqa: E741
    times = b.settle(n)
    if isinstance(times, Value):
        return b.op("Tile", b.vector(l), b.vector([b.maximum(times, 0)]))
    return b.vector(*[l] * times)


@lowers("_set_item.t", fault=_FAULT, only=TORCHSCRIPT)
def assign(b: Builder, l: Ints, idx: Int, el: Int) -> Value:  # noqa: E741
    items = b.items(l)
    index = b.settle(idx)
    if items is None or isinstance(index, Value):
        return b.op("ScatterElements", b.vector(l), b.vector([index]), b.vector([el]), axis=0)
    items[index] = el
    return b.vector(items)


@lowers("Delete.t", fault=_FAULT, only=TORCHSCRIPT)
def delete(b: Builder, self: Ints, idx: Int) -> Value:
    whole = b.vector(self)
    after = b.slice(b.slice(whole, 0, idx), 0, 1)
    return b.vector(b.slice(whole, 0, 0, idx), after)


lowers("pop.t", fault=_FAULT, only=TORCHSCRIPT)(delete)


def _slice_fault(b: Builder, l: Ints, step: Int) -> str | None:  # noqa: E741
    if step == 1 and isinstance(l, Value):
        return None
    return _FAULT(b)


@lowers("slice.t", fault=_slice_fault, only=TORCHSCRIPT)
def take(b: Builder, l: Ints, start: Int | None, end: Int | None, step: Int) -> Value:  # noqa: E741
    step = b.settle(step)
    if isinstance(step, Value):
        raise b.refuse("the step of a list's slice is computed at run time", "Use a constant step")
    items = b.items(l)
    start = start and b.settle(start)
    end = end and b.settle(end)
    if items is not None and not isinstance(start, Value) and not isinstance(end, Value):
        return b.vector(items[start:end:step])
    first, last = (0, END) if step > 0 else (END, -END)
    bounds = (b.vector([default if given is None else given]) for given, default in ((start, first), (end, last)))
    return b.op("Slice", b.vector(l), *bounds, b.const([0]), b.const([step]))


@lowers("eq.int_list", "ne.int_list", fault=_FAULT, only=TORCHSCRIPT)
def compare(b: Builder, a: Ints, b_: Ints) -> Value:
    left = b.vector(a)
    right = b.vector(b_)
    # Each side starts with its length and is followed by the other, so both have the same size.
    agree = b.op("Equal", b.vector(b.op("Shape", left), left, right), b.vector(b.op("Shape", right), right, left))
    equal = b.reduce("Sum", b.cast(~agree, torch.int64), None) < 1
    return equal if b.name == "aten::eq" else ~equal


@lowers("__contains__.int_list", only=TORCHSCRIPT)
def contains(b: Builder, l: Ints, item: Int) -> Value:  # noqa: E741
    return b.reduce("Sum", b.cast(b.op("Equal", b.vector(l), item), torch.int64), None) > 0


def _rounding_fault(b: Builder, a: Operand) -> str | None:
    """Only the result's type tells `math.ceil` from `torch.ceil`."""
    is_float = isinstance(a, Value) and a.dtype is not None and a.dtype.is_floating_point
    if is_float and b.results[0].dtype == torch.int64:
        return "stock leaves a float where Python gives an int"
    return None


@lowers("ceil.float", "floor.float", fault=_rounding_fault, only=TORCHSCRIPT)
def round_to_int(b: Builder, a: Value) -> Value:
    op_type = "Ceil" if b.name == "aten::ceil" else "Floor"
    return b.cast(b.op(op_type, a), torch.int64)
