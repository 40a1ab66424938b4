"""A sparse tensor as its indices and values, and arithmetic on those. The work grows with the number of entries."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import torch
from torch import Tensor


@dataclasses.dataclass(frozen=True)
class Entries:
    indices: Tensor  # [sparse axes, entries]. Values with equal indices add up.
    values: Tensor  # [entries, *dense sizes]
    size: tuple[int, ...]  # in a graph, these may be dynamic
    sparse_axes: int
    is_coalesced: bool = False  # whether the indices are sorted and distinct
    is_in_eagers_order: bool = False  # whether PyTorch itself would list the entries so
    layout: torch.layout = torch.sparse_coo

    def with_values(self, values: Tensor) -> Entries:
        return dataclasses.replace(self, values=values)

    def along(self, axes: Sequence[int]) -> Entries:
        """With these axes alone, in this order. That sums over the others."""
        self.require_scalar_values()
        indices = torch.stack([self.indices[axis] for axis in axes])
        return Entries(indices, self.values, tuple(self.size[axis] for axis in axes), len(axes))

    def places(self) -> Tensor:
        """Where each entry lies once the sparse axes are flattened."""
        flat = self.indices[0]
        for axis in range(1, self.sparse_axes):
            flat = flat * self.size[axis] + self.indices[axis]
        return flat

    def require_scalar_values(self) -> None:
        if self.values.dim() != 1:
            raise NotImplementedError


def of_dense(dense: Tensor) -> Entries:
    indices = dense.nonzero().t()
    values = dense[tuple(indices[axis] for axis in range(dense.dim()))]
    return Entries(indices, values, tuple(dense.shape), dense.dim(), is_coalesced=True, is_in_eagers_order=True)


def to_dense(sparse: Entries) -> Tensor:
    count = math.prod(sparse.size[: sparse.sparse_axes])
    return _sums(sparse.values, sparse.places(), count).reshape(sparse.size)


def _sums(values: Tensor, groups: Tensor, count: int) -> Tensor:
    if values.dtype == torch.bool:
        return _sums(values.long(), groups, count) > 0
    return values.new_zeros((count, *values.shape[1:])).index_add(0, groups, values)


def coalesced(sparse: Entries) -> Entries:
    if sparse.is_coalesced:
        return dataclasses.replace(sparse, is_in_eagers_order=True)
    places, groups = torch.unique(sparse.places(), return_inverse=True)
    values = _sums(sparse.values, groups, places.size(0))
    rows = []
    for length in reversed(sparse.size[1 : sparse.sparse_axes]):
        rows.append(places % length)
        places = places // length
    indices = torch.stack([places, *reversed(rows)])
    return Entries(indices, values, sparse.size, sparse.sparse_axes, is_coalesced=True, is_in_eagers_order=True)


def joined(first: Entries, second: Entries) -> Entries:
    """Their sum."""
    indices = torch.cat([first.indices, second.indices], 1)
    return Entries(indices, torch.cat([first.values, second.values]), first.size, first.sparse_axes)


def scaled(sparse: Entries, factors: Tensor) -> Entries:
    """Times a dense tensor, which is broadcast."""
    sparse.require_scalar_values()
    first_axis = len(sparse.size) - factors.dim()
    if first_axis < 0 or any(isinstance(each, int) and each == 1 for each in sparse.size):
        raise NotImplementedError  # the sparse tensor may be broadcast too
    index = tuple(sparse.indices[first_axis + axis] % length for axis, length in enumerate(factors.shape))
    return dataclasses.replace(sparse, values=sparse.values * factors[index], is_in_eagers_order=False)


def softmax(sparse: Entries, axis: int) -> Entries:
    """Of the entries alone. The others stay zero."""
    own = coalesced(sparse)
    others = own.along([each for each in range(len(own.size)) if each != axis])
    groups = others.places()
    count = math.prod(others.size)
    largest = own.values.new_full((count,), -math.inf).scatter_reduce(0, groups, own.values, "amax")
    powers = (own.values - largest[groups]).exp()
    return own.with_values(powers / _sums(powers, groups, count)[groups])


def times_dense(sparse: Entries, dense: Tensor) -> Tensor:
    """A matrix times a vector or matrices; or a batch of matrices times as many."""
    sparse.require_scalar_values()
    if len(sparse.size) == 3 and dense.dim() == 3:
        count, rows, columns = sparse.size
        indices = torch.stack([sparse.along([0, 1]).places(), sparse.along([0, 2]).places()])
        blocks = Entries(indices, sparse.values, (count * rows, count * columns), 2)
        return times_dense(blocks, dense.flatten(0, 1)).reshape(count, rows, dense.size(2))
    if len(sparse.size) != 2:
        raise NotImplementedError
    summed_axis = max(dense.dim() - 2, 0)
    chosen = dense.transpose(0, summed_axis).index_select(0, sparse.indices[1])
    weights = sparse.values[(..., *[None] * (dense.dim() - 1))]
    return _sums(chosen * weights, sparse.indices[0], sparse.size[0]).transpose(0, summed_axis)


def times_sparse(first: Entries, second: Entries) -> Entries:
    """By way of dense matrices. An entry whose terms cancel is kept, as in PyTorch."""
    marks = [each.with_values(torch.ones_like(each.values)) for each in (first, second)]
    pattern = of_dense(times_dense(marks[0], to_dense(marks[1])))
    product = times_dense(first, to_dense(second))
    values = product[pattern.indices[0], pattern.indices[1]]
    return dataclasses.replace(pattern, values=values, is_in_eagers_order=False)
