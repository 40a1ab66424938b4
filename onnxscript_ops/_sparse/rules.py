"""Each torch function on sparse tensors, as a function on their entries. It takes that function's own arguments."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import TypeVar, Union, cast

import torch
from torch import Tensor

from . import entries
from .entries import Entries

Operand = Union[Entries, Tensor]
_Rule = TypeVar("_Rule", bound=Callable[..., object])

RULES: dict[str, Callable[..., object]] = {}  # by the functions' names
MAKE_SPARSE = {"sparse_coo_tensor", "to_sparse", "to_sparse_coo", "to_sparse_csr"}
OF_THE_VALUES = {"dtype", "device", "is_cuda", "is_cpu", "requires_grad", "is_floating_point", "is_complex"}
CONVERSIONS = set("to type type_as cpu cuda half bfloat16 float double int long detach clone".split())
KEEP_ZERO = {"abs", "neg", "relu", "sqrt", "square", "pow", "__pow__", "sign", "sin", "tanh", "expm1", "log1p"}
_PRODUCTS = "mm", "spmm", "dsmm", "_sparse_mm", "bmm", "mv", "matmul", "__matmul__"
# PyTorch lists the entries of a compressed tensor otherwise, and gives other layouts for it.
FOR_ANY_LAYOUT = {*MAKE_SPARSE, *OF_THE_VALUES, *CONVERSIONS, *_PRODUCTS, "to_dense", "linear", "addmm"}
FOR_ANY_LAYOUT |= {"shape", "size", "dim", "ndim", "layout", "is_sparse"}


def _rule(*names: str) -> Callable[[_Rule], _Rule]:
    def declare(function: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return declare


# Making and converting


@_rule("sparse_coo_tensor")
def from_parts(
    indices: Tensor,
    values: Tensor,
    size: Sequence[int] | None = None,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | None = None,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> Entries:
    own_values = _as_tensor(values, dtype, device)
    own_indices = _as_tensor(indices, torch.int64, own_values.device)
    if size is None:
        ends = [cast(int, row.max().item()) + 1 for row in own_indices.unbind(0)]
        size = *ends, *own_values.shape[1:]
    sparse_axes = len(size) - own_values.dim() + 1
    return Entries(own_indices, own_values, tuple(size), sparse_axes, bool(is_coalesced), is_in_eagers_order=True)


def _as_tensor(given: object, dtype: torch.dtype | None, device: torch.device | None) -> Tensor:
    """`torch.as_tensor` would make the tracer warn of a constant."""
    if isinstance(given, Tensor):
        return given.to(device=device, dtype=dtype)
    return torch.tensor(given, dtype=dtype, device=device)


@_rule("to_sparse", "to_sparse_coo")
def to_sparse(self: Operand) -> Entries:
    if isinstance(self, Tensor):
        return entries.of_dense(self)
    return dataclasses.replace(self, layout=torch.sparse_coo)


@_rule("to_sparse_csr")
def to_sparse_csr(self: Operand) -> Entries:
    return dataclasses.replace(entries.coalesced(to_sparse(self)), layout=torch.sparse_csr)


@_rule("to_dense")
def to_dense(self: Operand) -> Tensor:
    return self if isinstance(self, Tensor) else entries.to_dense(self)


@_rule("coalesce")
def coalesce(self: Entries) -> Entries:
    return entries.coalesced(self)


@_rule("transpose")
def transpose(self: Entries, dim0: int, dim1: int) -> Entries:
    axes = list(range(len(self.size)))
    axes[dim0], axes[dim1] = axes[dim1], axes[dim0]
    return dataclasses.replace(self.along(axes), is_in_eagers_order=self.is_in_eagers_order)


@_rule("t", "T", "mT")
def matrix_transpose(self: Entries) -> Entries:
    if len(self.size) != 2:
        raise NotImplementedError
    return transpose(self, 0, 1)


# What Python may ask


@_rule("shape", "size")
def sizes(self: Entries, dim: int | None = None) -> torch.Size | int:
    return torch.Size(self.size) if dim is None else self.size[dim]


def _as_listed(sparse: Entries) -> Entries:
    if not sparse.is_in_eagers_order:
        raise NotImplementedError
    return sparse


RULES.update(
    __repr__=lambda self, **options: "a sparse tensor",
    dim=lambda self: len(self.size),
    ndim=lambda self: len(self.size),
    sparse_dim=lambda self: self.sparse_axes,
    dense_dim=lambda self: len(self.size) - self.sparse_axes,
    layout=lambda self: self.layout,
    is_sparse=lambda self: self.layout == torch.sparse_coo,
    is_coalesced=lambda self: self.is_coalesced,
    indices=lambda self: entries.coalesced(self).indices,
    values=lambda self: entries.coalesced(self).values,
    _indices=lambda self: _as_listed(self).indices,
    _values=lambda self: _as_listed(self).values,
    _nnz=lambda self: _as_listed(self).values.size(0),
)


# Products


@_rule(*_PRODUCTS)
def product(first: Operand, second: Operand) -> Operand:
    sparse = first if isinstance(first, Entries) else second
    assert isinstance(sparse, Entries)
    if torch.is_autocast_enabled(sparse.values.device.type):
        raise NotImplementedError
    if isinstance(first, Tensor) and first.dim() == 1:
        return entries.times_dense(matrix_transpose(sparse), first)
    if isinstance(first, Tensor):
        return entries.times_dense(matrix_transpose(sparse), first.mT).mT
    if isinstance(second, Tensor):
        return entries.times_dense(first, second)
    return dataclasses.replace(entries.times_sparse(first, second), layout=first.layout)


@_rule("__rmatmul__")
def reversed_product(second: Operand, first: Operand) -> Operand:
    return product(first, second)


@_rule("addmm", "_sparse_addmm")
def addmm(self: Tensor, mat1: Operand, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return torch.add(self * beta, to_dense(product(mat1, mat2)), alpha=alpha)


@_rule("linear")
def linear(input: Operand, weight: Operand, bias: Tensor | None = None) -> Tensor:
    turned = weight.t() if isinstance(weight, Tensor) else matrix_transpose(weight)
    result = product(input, turned)
    if isinstance(result, Entries):
        raise NotImplementedError
    return result if bias is None else result + bias


# Elementwise, and along an axis


@_rule("mul", "__mul__", "__rmul__")
def mul(self: Operand, other: Operand | float) -> Entries:
    if isinstance(other, Entries) and isinstance(self, Tensor):
        return mul(other, self)
    if isinstance(other, Entries) or isinstance(self, Tensor):
        raise NotImplementedError
    if isinstance(other, Tensor) and other.dim():
        return entries.scaled(self, other)
    return self.with_values(self.values * other)


@_rule("div", "__truediv__")
def div(self: Entries, other: Tensor | float) -> Entries:
    return self.with_values(self.values / other)


@_rule("add", "__add__", "__radd__")
def add(self: Operand, other: Operand, *, alpha: float = 1) -> Operand:
    if isinstance(self, Entries) and isinstance(other, Entries):
        return entries.joined(self, mul(other, alpha))
    return torch.add(to_dense(self), to_dense(other), alpha=alpha)


@_rule("sub", "__sub__")
def sub(self: Operand, other: Operand, *, alpha: float = 1) -> Operand:
    return add(self, other, alpha=-alpha)


@_rule("_sparse_sum")
def sparse_sum(self: Entries, dim: int | Sequence[int] | None = None) -> Operand:
    """Over all axes, the result is dense."""
    rank = len(self.size)
    if dim is None:
        dim = range(rank)
    summed = {dim % rank} if isinstance(dim, int) else {each % rank for each in dim}
    kept = [axis for axis in range(rank) if axis not in summed]
    if not kept:
        return self.values.sum()
    return entries.coalesced(self.along(kept))


@_rule("sum")
def plain_sum(self: Entries, dim: int | Sequence[int] | None = None) -> Operand:
    result = sparse_sum(self, dim)
    if isinstance(result, Tensor) and dim is not None:
        raise NotImplementedError
    if isinstance(result, Entries) and not self.values.is_floating_point():  # which PyTorch widens
        raise NotImplementedError
    return result


@_rule("_sparse_softmax")
def softmax(self: Entries, dim: int) -> Entries:
    if len(self.size) < 2:
        raise NotImplementedError
    return entries.softmax(self, dim % len(self.size))
