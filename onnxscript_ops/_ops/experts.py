"""Grouped matrix products, with which a mixture of experts gives each expert its own tokens.

Each group gets a MatMul of its own. That of an expert with no tokens is empty, and costs next to nothing. A runtime
cuts the weights apart once, when it loads the file, while a Loop would copy an expert's weights on every run.
"""

from __future__ import annotations

import torch

from .._core.builder import Builder
from .._core.registry import always, lowers
from .._core.value import Value

_FAULT = always("stock has no product by groups of rows")


def _fault(b: Builder, offs: Value | None) -> str | None:
    if offs is None:
        return None
    return _FAULT(b)


@lowers("_grouped_mm", fault=_fault)
def grouped_mm(
    b: Builder, self: Value, mat2: Value, offs: Value | None, bias: Value | None, out_dtype: torch.dtype | None
) -> Value:
    """`offs` has the end of each group, along the axis that only a matrix has."""
    if offs is None:
        product = b.op("MatMul", self, mat2)
    elif b.rank(mat2) == 3:
        product = by_rows(b, self, mat2, offs)
    elif b.rank(self) == 3:
        flipped = by_rows(b, b.transpose(mat2, [1, 0]), b.transpose(self, [0, 2, 1]), offs)
        product = b.transpose(flipped, [1, 0])
    else:
        count = _count(b, offs)
        *lefts, _ = _groups(b, self, 1, offs, count)
        *rights, _ = _groups(b, mat2, 0, offs, count)
        product = b.concat([b.unsqueeze(b.op("MatMul", *pair), [0]) for pair in zip(lefts, rights)], 0)
    if bias is not None:
        raise b.refuse("PyTorch has no kernel that adds a bias", "Add the bias afterwards")
    if out_dtype is None:
        return product
    return b.cast(product, out_dtype)


@lowers("transformers::grouped_mm_fallback", fault=_FAULT)
def by_rows(b: Builder, input: Value, weight: Value, offs: Value) -> Value:
    """The rows after the last group give zeros."""
    *groups, rest = _groups(b, input, 0, offs, _count(b, weight))
    products = [b.op("MatMul", rows, b.gather(weight, number)) for number, rows in enumerate(groups)]
    zeros = b.expand(b.like(0, input), [b.size(rest, 0), b.size(weight, 2)])
    return b.concat([*products, zeros], 0)


def _count(b: Builder, per_group: Value) -> int:
    count = b.size(per_group, 0)
    if not isinstance(count, int):
        raise b.refuse("the number of groups changes with the input", "Make that axis static")
    return count


def _groups(b: Builder, x: Value, axis: int, ends: Value, count: int) -> list[Value]:
    """And last what lies after them."""
    bounds = b.concat([b.const([0]), b.cast(ends, torch.int64), b.vector([b.size(x, axis)])], 0)
    if b.opset < 13:  # whose Split takes only fixed sizes
        return [b.slice(x, axis, b.gather(bounds, each), b.gather(bounds, each + 1)) for each in range(count + 1)]
    lengths = b.slice(bounds, 0, 1) - b.slice(bounds, 0, 0, -1)
    return b.multi_op("Split", count + 1, x, lengths, axis=axis)
