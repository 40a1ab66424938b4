"""The functions of NumPy that PyTorch computes alike at every size.

Each twin takes NumPy's arguments, with tensors for its arrays. It raises for a call that it does not follow.
A size or another number may be a linked one, which passes for an int or a float.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Union

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from ..conversions import type_in_eager_mode

Twin = Callable[..., Union[Tensor, Sequence[Tensor]]]
_Shape = Union[int, Sequence[int]]

_OUTER_PRODUCT = re.compile(r"(\w),(\w)->\1\2")
_SAME_NAMES = """
    add subtract multiply floor_divide remainder fmod negative absolute square minimum maximum floor ceil sqrt exp log
    log2 sin cos tanh less less_equal greater greater_equal not_equal logical_and logical_or logical_not
"""
UFUNCS: dict[np.ufunc, Callable[..., Tensor]] = {
    **{getattr(np, name): getattr(torch, name) for name in _SAME_NAMES.split()},
    np.true_divide: torch.div,
    np.power: torch.pow,
    np.equal: torch.eq,
}


def dtype_in_torch(dtype: DTypeLike) -> torch.dtype:
    return getattr(torch, np.dtype(dtype).name)


def dtype_in_numpy(dtype: torch.dtype) -> np.dtype:
    return np.dtype(str(dtype).removeprefix("torch."))


def _as_sizes(shape: _Shape) -> list[int]:
    if isinstance(shape, Sequence):
        return list(shape)
    return [shape]


# Those that make an array of sizes


def _zeros(shape: _Shape, dtype: DTypeLike = float) -> Tensor:
    return torch.zeros(_as_sizes(shape), dtype=dtype_in_torch(dtype), device="cpu")


def _ones(shape: _Shape, dtype: DTypeLike = float) -> Tensor:
    return torch.ones(_as_sizes(shape), dtype=dtype_in_torch(dtype), device="cpu")


def _full(shape: _Shape, fill_value: float, dtype: DTypeLike | None = None) -> Tensor:
    if dtype is None:
        dtype = type_in_eager_mode(fill_value)
    return torch.full(_as_sizes(shape), fill_value, dtype=dtype_in_torch(dtype), device="cpu")


def _diagonals(rows: int, columns: int | None) -> Tensor:
    """For each element of a matrix, the number of its diagonal."""
    if columns is None:
        columns = rows
    return _arange(columns) - _arange(rows)[:, None]


def _eye(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = float) -> Tensor:
    is_on_the_diagonal = _diagonals(N, M) == k
    return is_on_the_diagonal.to(dtype_in_torch(dtype))


def _identity(n: int, dtype: DTypeLike = float) -> Tensor:
    return _eye(n, dtype=dtype)


def _tri(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = float) -> Tensor:
    is_inside = _diagonals(N, M) <= k
    return is_inside.to(dtype_in_torch(dtype))


def _tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Tensor, ...]:
    is_inside = _diagonals(n, m) <= k
    return is_inside.nonzero(as_tuple=True)


def _triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Tensor, ...]:
    is_inside = _diagonals(n, m) >= k
    return is_inside.nonzero(as_tuple=True)


def _arange(first: int, second: int | None = None, step: int = 1, /, dtype: DTypeLike = int) -> Tensor:
    if second is None:
        bounds = 0, first, step
    else:
        bounds = first, second, step
    if any(type_in_eager_mode(each) is not int for each in bounds):
        raise TypeError("with floats, the length hangs on how they are rounded")
    return torch.arange(*bounds, dtype=torch.int64, device="cpu").to(dtype_in_torch(dtype))


def _linspace(start: float, stop: float, num: int = 50, endpoint: bool = True, *, dtype: DTypeLike = float) -> Tensor:
    if np.dtype(dtype).kind != "f":
        raise TypeError("only floats are followed")
    first = torch.full((), start, dtype=torch.float64, device="cpu")
    last = torch.full((), stop, dtype=torch.float64, device="cpu")
    gaps = torch.full((1,), num - 1 if endpoint else num, dtype=torch.int64, device="cpu").clamp(min=1)
    step = (last - first) / gaps.double()
    places = torch.arange(num, dtype=torch.int64, device="cpu")
    values = places.double() * step + first
    return torch.where(places == gaps, last, values).to(dtype_in_torch(dtype))


def _indices(dimensions: Sequence[int], dtype: DTypeLike = int) -> Tensor:
    vectors = [_arange(size, dtype=dtype) for size in dimensions]
    return torch.stack(_meshgrid(*vectors, indexing="ij"))


def _ranges(*parts: Sequence[int | None]) -> list[Tensor]:
    """Each part has the start, the stop and the step of a slice."""
    ranges = []
    for start, stop, step in parts:
        if stop is None:
            raise TypeError("NumPy needs an end")
        ranges.append(_arange(0 if start is None else start, stop, 1 if step is None else step))
    return ranges


def _mgrid(*parts: Sequence[int | None]) -> Tensor:
    return torch.stack(_meshgrid(*_ranges(*parts), indexing="ij"))


def _ogrid(*parts: Sequence[int | None]) -> list[Tensor]:
    axes = range(len(parts))
    return [each.reshape([-1 if other == axis else 1 for other in axes]) for axis, each in enumerate(_ranges(*parts))]


# Those that work on arrays


def _triangle(keep: Callable[[Tensor, int], Tensor], m: Tensor, k: int = 0) -> Tensor:
    if m.dim() < 2:
        raise TypeError("NumPy would make a matrix of it")
    return keep(m, k)


def _promoted(arrays: Sequence[Tensor]) -> list[Tensor]:
    common = np.result_type(*(dtype_in_numpy(each.dtype) for each in arrays))
    return [each.to(dtype_in_torch(common)) for each in arrays]


def _joined(join: Callable[[list[Tensor], int], Tensor], arrays: Sequence[Tensor], axis: int = 0) -> Tensor:
    return join(_promoted(arrays), axis)


def _outer(first: Tensor, second: Tensor, /) -> Tensor:
    column, row = _promoted([first.reshape(-1, 1), second.reshape(-1)])
    return column * row


def _einsum(equation: str, first: Tensor, second: Tensor, /) -> Tensor:
    """Only the outer product, as in a table of sines. NumPy may add up in another order."""
    letters = _OUTER_PRODUCT.fullmatch(equation.replace(" ", ""))
    if not letters or letters[1] == letters[2] or (first.dim(), second.dim()) != (1, 1):
        raise TypeError("only an outer product is followed")
    return _outer(first, second)


def _rounded(array: Tensor, /) -> Tensor:
    return array.round() if array.is_floating_point() else array.clone()


def _cumsum(array: Tensor, /, axis: int | None = None) -> Tensor:
    if array.dtype == torch.uint8:
        raise TypeError("NumPy would give uint64")
    if axis is None:
        return array.reshape(-1).cumsum(0)
    return array.cumsum(axis)


def _meshgrid(*vectors: Tensor, indexing: str = "xy") -> list[Tensor]:
    if any(each.dim() != 1 for each in vectors):
        raise TypeError("NumPy would flatten it")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    sizes = [vectors[axis].size(0) for axis in axes]  # the swap is its own inverse
    grids = []
    for axis, vector in zip(axes, vectors):
        along_its_axis = vector.reshape([-1 if each == axis else 1 for each in range(len(vectors))])
        grids.append(along_its_axis.expand(sizes).clone(memory_format=torch.contiguous_format))
    return grids


def _tile(array: Tensor, /, reps: _Shape) -> Tensor:
    counts = _as_sizes(reps)
    leading_ones = [1] * (array.dim() - len(counts))
    return array.repeat(leading_ones + counts)


def _transpose(array: Tensor, /, axes: Sequence[int] | None = None) -> Tensor:
    if axes is None:
        axes = range(array.dim())[::-1]
    return array.permute(list(axes))


def _repeat(array: Tensor, /, repeats: int, axis: int | None = None) -> Tensor:
    return array.repeat_interleave(repeats, axis)


# By their names. A call reaches these for a size that it takes, and the next for an array.
MAKERS: dict[str, Twin] = {
    "zeros": _zeros,
    "ones": _ones,
    "full": _full,
    "eye": _eye,
    "identity": _identity,
    "tri": _tri,
    "tril_indices": _tril_indices,
    "triu_indices": _triu_indices,
    "arange": _arange,
    "linspace": _linspace,
    "indices": _indices,
    "tile": _tile,
    "repeat": _repeat,
}
GRIDS: dict[str, Twin] = {"mgrid": _mgrid, "ogrid": _ogrid}
FUNCTIONS: dict[object, Twin] = {
    np.triu: functools.partial(_triangle, torch.triu),
    np.tril: functools.partial(_triangle, torch.tril),
    np.stack: functools.partial(_joined, torch.stack),
    np.concatenate: functools.partial(_joined, torch.cat),
    np.meshgrid: _meshgrid,
    np.outer: _outer,
    np.einsum: _einsum,
    np.cumsum: _cumsum,
    np.round: _rounded,
    np.around: _rounded,
    np.tile: _tile,
    np.transpose: _transpose,
    np.reshape: lambda array, shape: array.reshape(_as_sizes(shape)),
    np.expand_dims: lambda array, axis: array.unsqueeze(axis),
    np.repeat: _repeat,
    np.zeros_like: lambda array: torch.zeros_like(array),
    np.ones_like: lambda array: torch.ones_like(array),
}
