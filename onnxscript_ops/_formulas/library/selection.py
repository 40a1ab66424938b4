"""Picking, placing and counting elements."""

from __future__ import annotations

import torch
from torch import Tensor

from ..._core import aten
from ..._core.registry import DYNAMO, TORCHSCRIPT
from ..formula import has_a_dynamic_size
from ..private_torch import typical_value
from ..registry import formula
from .common import cast, places_up_to


def _mask_fault(self: Tensor, mask: Tensor) -> str | None:
    with aten.without_function_modes():
        sizes, mask_sizes = (torch.ops.aten.sym_size.default(each) for each in (self, mask))
    has_fewer_axes = len(sizes) < len(mask_sizes)
    is_broadcast = any(size == 1 and other != 1 for size, other in zip(reversed(sizes), reversed(mask_sizes)))
    return "stock broadcasts only the mask" if has_fewer_axes or is_broadcast else None


@formula("masked_select", fault=_mask_fault, only=TORCHSCRIPT)
@formula("masked_select", only=DYNAMO)
def masked_select(self: Tensor, mask: Tensor) -> Tensor:
    values, is_picked = torch.broadcast_tensors(self, mask)
    return values.reshape(-1).index_select(0, is_picked.reshape(-1).nonzero()[:, 0])


@formula("isin.Tensor_Tensor", only=TORCHSCRIPT)
def isin(elements: Tensor, test_elements: Tensor, invert: bool) -> Tensor:
    """torch's own formula picks its method by the sizes."""
    matches = (elements.unsqueeze(-1) == test_elements.reshape(-1)).long().sum(-1)
    if invert:
        return matches == 0
    return matches > 0


@formula("put")
def put(self: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    flat = self.reshape(-1).index_put([index.reshape(-1)], source.reshape(-1), accumulate)
    return flat.reshape(self.shape)


def _rank_fault(self: Tensor) -> str | None:
    return "ONNX Runtime's NonZero gives a column for a tensor of rank 0" if self.dim() == 0 else None


@formula("nonzero.default", "argwhere.default", fault=_rank_fault)
def nonzero(self: Tensor) -> Tensor:
    return self.reshape(1).nonzero()[:, :0]


@formula("nonzero_static")
def nonzero_static(self: Tensor, size: int, fill_value: int) -> Tensor:
    filler = torch.full((size, self.dim()), fill_value, dtype=torch.int64, device=self.device)
    if self.dim() == 0:
        return filler
    return torch.cat([self.nonzero(), filler]).index_select(0, places_up_to(size, self.device))


@formula("diagonal_scatter")
def diagonal_scatter(self: Tensor, src: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    places = places_up_to(self.numel(), self.device).reshape(self.shape).diagonal(offset, dim1, dim2)
    return put(self, places, cast(src, self.dtype), accumulate=False)


@formula("slice_scatter", only=TORCHSCRIPT)
def slice_scatter(self: Tensor, src: Tensor, dim: int, start: int | None, end: int | None, step: int) -> Tensor:
    places = places_up_to(self.size(dim), self.device)[start:end:step]
    return self.index_copy(dim % self.dim(), places, cast(src, self.dtype))


def _along_fault(self: Tensor, indices: Tensor, dim: int | None) -> str | None:
    if dim is not None and has_a_dynamic_size([*self.shape, *indices.shape]):
        return "torch.export fixes the sizes of its tensors"
    return None


@formula("take_along_dim", fault=_along_fault, only=DYNAMO)
@formula("take_along_dim", only=TORCHSCRIPT)
def take_along_dim(self: Tensor, indices: Tensor, dim: int | None) -> Tensor:
    if dim is None:
        return self.reshape(-1).gather(0, indices.reshape(-1))
    indices = indices % self.size(dim)
    # The two broadcast on every other axis, and summing is the way to a size of 1 that also suits an empty one.
    across = indices.sum(dim, keepdim=True) * 0 + torch.zeros_like(self, dtype=torch.int64).sum(dim, keepdim=True)
    values = torch.broadcast_tensors(self, across)[0]
    return values.gather(dim, indices + across)


def _distance_above_diagonal(rows: int, columns: int, device: torch.device | None) -> Tensor:
    return places_up_to(columns, device) - places_up_to(rows, device).unsqueeze(1)


def _places_of(is_picked: Tensor, dtype: torch.dtype | int | None) -> Tensor:
    """The schema's default is the bare code of int64."""
    result_dtype = dtype if isinstance(dtype, torch.dtype) else torch.int64
    return cast(is_picked.nonzero().t(), result_dtype)


@formula("triu_indices", only=TORCHSCRIPT)
def triu_indices(
    row: int, col: int, offset: int = 0, dtype: torch.dtype | None = None, device: torch.device | None = None
) -> Tensor:
    return _places_of(_distance_above_diagonal(row, col, device) >= offset, dtype)


@formula("tril_indices", only=TORCHSCRIPT)
def tril_indices(
    row: int, col: int, offset: int = 0, dtype: torch.dtype | None = None, device: torch.device | None = None
) -> Tensor:
    return _places_of(_distance_above_diagonal(row, col, device) <= offset, dtype)


@formula("pdist")
def pdist(self: Tensor, p: float) -> Tensor:
    pairs = triu_indices(self.size(0), self.size(0), 1, device=self.device)
    return torch.linalg.vector_norm(self.index_select(0, pairs[0]) - self.index_select(0, pairs[1]), p, 1)


def _runs_fault(self: Tensor, dim: int | None) -> str | None:
    is_served = dim is None and self.dtype in (torch.int32, torch.int64)
    return None if is_served else "stock takes only whole numbers, and no axis"


@formula("unique_consecutive", only=TORCHSCRIPT)
@formula("unique_consecutive", fault=_runs_fault, only=DYNAMO)
def unique_consecutive(
    self: Tensor, return_inverse: bool, return_counts: bool, dim: int | None
) -> tuple[Tensor, Tensor, Tensor]:
    items = self.reshape(-1) if dim is None else self
    axis = 0 if dim is None else dim % self.dim()
    places = places_up_to(items.size(axis), self.device)
    differs = items != items.index_select(axis, (places - 1).clamp(min=0))
    other_axes = [each for each in range(items.dim()) if each != axis]
    if other_axes:
        differs = differs.long().sum(other_axes) > 0
    is_start = differs | (places == 0)

    starts = is_start.nonzero()[:, 0]
    inverse = is_start.long().cumsum(0) - 1
    counts = torch.zeros_like(starts).index_add(0, inverse, torch.ones_like(inverse))
    if dim is None:
        inverse = inverse.reshape(self.shape)
    nothing = places.new_zeros(0)
    values = items.index_select(axis, starts)
    if not return_inverse:
        inverse = nothing
    if not return_counts:
        counts = nothing
    return values, inverse, counts


def _histogram_fault(self: Tensor, min: float, max: float) -> str | None:
    if not self.is_floating_point():  # as a mixture of experts counts its tokens on a GPU
        return "stock takes only floats"
    are_constant = isinstance(min, (int, float)) and isinstance(max, (int, float))
    return None if are_constant and min != max else "stock cannot take the range from the data"


@formula("histc", only=TORCHSCRIPT)
@formula("histc", fault=_histogram_fault, only=DYNAMO)
def histc(self: Tensor, bins: int, min: float, max: float) -> Tensor:
    x = cast(self, torch.promote_types(self.dtype, torch.float32)).reshape(-1)
    low = x.new_zeros(()) + min
    high = x.new_zeros(()) + max
    is_from_data = low == high
    low = torch.where(is_from_data, x.min(), low)
    high = torch.where(is_from_data, x.max(), high)
    margin = (low == high).to(x.dtype)
    low = low - margin
    high = high + margin

    is_inside = (x >= low) & (x <= high)
    places = ((torch.where(is_inside, x, low) - low) * bins / (high - low)).long().clamp(max=bins - 1)
    counts = places.new_zeros(bins).index_add(0, places, is_inside.long())
    return counts.to(self.dtype)


def _inverse_fault(self: Tensor, return_inverse: bool) -> str | None:
    if return_inverse and self.dim() != 1:
        return "stock leaves the inverse flat"
    return None


@formula("_unique2", fault=_inverse_fault, only=TORCHSCRIPT)
def unique(self: Tensor, sorted: bool, return_counts: bool) -> tuple[Tensor, Tensor, Tensor]:
    values, inverse, counts = torch.ops.aten._unique2(self.reshape(-1), sorted, True, return_counts)
    return values, inverse.reshape(self.shape), counts


def _diagonal_fault(self: Tensor, wrap: bool) -> str | None:
    return "stock has no translation, or fixes the sizes" if self.dim() == 2 and not wrap else None


@formula("fill_diagonal_", fault=_diagonal_fault)
def fill_diagonal(self: Tensor, fill_value: float) -> Tensor:
    rows = torch.arange(self.size(0), device=self.device)
    columns = torch.arange(self.size(1), device=self.device)
    return self.masked_fill(rows.unsqueeze(1) == columns, fill_value)


def _kept_axes_fault(self: Tensor, dim: int | None, keepdim: bool) -> str | None:
    return "stock keeps only one axis" if dim is None and keepdim and self.dim() > 1 else None


@formula("argmax.default", fault=_kept_axes_fault, only=DYNAMO)
def argmax_of_all(self: Tensor) -> Tensor:
    return self.argmax().reshape([1] * self.dim())


@formula("argmin.default", fault=_kept_axes_fault, only=DYNAMO)
def argmin_of_all(self: Tensor) -> Tensor:
    return self.argmin().reshape([1] * self.dim())


def _copy_fault(self: Tensor, src: Tensor) -> str | None:
    pairs = zip(reversed(self.shape), reversed(src.shape))
    widens_a_one = any(_is_a_static_one(given) and not _is_a_static_one(wanted) for wanted, given in pairs)
    return "stock does not broadcast the source" if widens_a_one or src.dim() < self.dim() else None


def _is_a_static_one(size: int) -> bool:
    return not aten.is_symbolic(size) and size == 1


@formula("copy.default", fault=_copy_fault, only=DYNAMO)
def copy(self: Tensor, src: Tensor) -> Tensor:
    return cast(src, self.dtype).to(self.device).expand_as(self).clone()


def _source_fault(index: Tensor, src: Tensor) -> str | None:
    pairs = zip(map(typical_value, index.shape), map(typical_value, src.shape))
    is_larger = any(wanted < given for wanted, given in pairs)
    return "ONNX takes no source that is larger than the index" if is_larger else None


def _as_large_as(src: Tensor, index: Tensor) -> Tensor:
    for axis in range(index.dim()):
        src = src.narrow(axis, 0, index.size(axis))
    return src


@formula("scatter.src", fault=_source_fault)
def scatter_a_corner(self: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return self.scatter(dim, index, _as_large_as(src, index))


@formula("scatter_add.default", fault=_source_fault)
def add_a_corner(self: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return self.scatter_add(dim, index, _as_large_as(src, index))


def _class_count_fault(num_classes: int) -> str | None:
    is_open = isinstance(num_classes, int) and num_classes == -1
    return "stock needs the number of classes" if is_open else None


@formula("one_hot", fault=_class_count_fault)
def one_hot(self: Tensor) -> Tensor:
    """With as many classes as the largest needs."""
    return one_hot_of(self, self.max() + 1)


def one_hot_of(labels: Tensor, count: int | Tensor) -> Tensor:
    classes = places_up_to(count, labels.device)
    return (labels.unsqueeze(-1) == classes).long()
