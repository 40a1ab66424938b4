"""What stands for a NumPy array whose shape or elements follow the input."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike

from onnxscript_ops._interface import iterables

from ..conversions import type_in_eager_mode
from ..functions_of_sizes import is_linked, item_of
from . import twins

# In a narrower one, NumPy 1 picks the result's dtype by the value of a number.
COMPUTED_DTYPES = ("bool", "int32", "int64", "float32", "float64")


class Array(iterables.TensorInDisguise, np.lib.mixins.NDArrayOperatorsMixin):
    """`give_up` ends the run. Once that is over it does nothing, and this serves as the example's array."""

    def __init__(self, tensor: torch.Tensor, give_up: Callable[[], None]) -> None:
        self.tensor = tensor
        self._give_up = give_up

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance(array, np.ndarray)`."""
        return np.ndarray

    @property
    def plain(self) -> np.ndarray:  # type: ignore[override]
        self._give_up()
        return self.tensor.numpy()

    # What is followed

    @property
    def dtype(self) -> np.dtype:
        return twins.dtype_in_numpy(self.tensor.dtype)

    @property
    def ndim(self) -> int:
        return self.tensor.dim()

    @property
    def shape(self) -> tuple[object, ...]:
        return tuple(map(item_of, self.tensor.shape))

    @property
    def T(self) -> object:
        return np.transpose(self)

    def transpose(self, *axes: int | Sequence[int]) -> object:
        return np.transpose(self, _unpacked(axes) or None)

    def reshape(self, *sizes: int | Sequence[int]) -> object:
        return np.reshape(self, _unpacked(sizes))

    def repeat(self, repeats: int, axis: int | None = None) -> object:
        return np.repeat(self, repeats, axis)

    def flatten(self) -> object:
        return self._computed(lambda: self.tensor.reshape(-1).clone())

    def round(self, *digits: int) -> object:
        return np.round(self, *digits)  # type: ignore[call-overload]

    def copy(self) -> object:
        return self.astype(self.dtype)

    def astype(self, dtype: DTypeLike) -> object:
        return self._computed(lambda: self.tensor.to(twins.dtype_in_torch(dtype)).clone())

    def tolist(self) -> object:
        return self.tensor.tolist()

    def rows(self) -> Iterable[object] | None:
        if not self._holds_lengths:
            return None
        return iterables.rows_of(self.tensor, lambda: iter(self.plain), torch.Tensor.item)

    @property
    def _holds_lengths(self) -> bool:
        """NumPy has types of its own for single numbers. Only its int64 computes as Python's int does."""
        return self.tensor.dim() == 1 and self.tensor.dtype == torch.int64

    def __iter__(self) -> object:
        rows = self.rows()
        if rows is None and self.ndim > 1 and type(self.shape[0]) is int:  # as in `ys, xs = np.mgrid[:h, :w]`
            rows = [self[place] for place in range(self.shape[0])]
        return iter(self.plain if rows is None else rows)

    def __getitem__(self, index: Any) -> object:
        if self._holds_lengths and (type(index) is int or is_linked(index)):
            return self.tensor.select(0, index).item()
        return self._computed(lambda: self.tensor[_as_an_index(index)])

    def __setitem__(self, index: object, value: object) -> None:
        def write() -> torch.Tensor:
            self.tensor[_as_an_index(index)] = _as_a_tensor(value, self.tensor.dtype).clone()  # the two may overlap
            return self.tensor

        self._computed(write)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: object, **options: Any) -> object:
        (target,) = options.pop("out", (None,))
        if ufunc not in twins.UFUNCS or method != "__call__" or options or type(target) not in (Array, type(None)):
            self._give_up()
            return getattr(ufunc, method)(*_plain(operands), **options)
        result = self._computed(lambda: _elementwise(ufunc, operands))
        if target is None:
            return result
        target[...] = result
        return target

    def __array_function__(
        self, function: Callable[..., object], types: object, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> object:
        if function is np.where and len(args) == 3:
            return self._computed(lambda: _chosen(*args))
        if function is np.clip and len(args) == 3 and not kwargs and not any(each is None for each in args):
            array, low, high = args
            return np.minimum(np.maximum(array, low), high)  # type: ignore[call-overload]
        if function not in twins.FUNCTIONS:
            return function(*_plain(args), **dict(zip(kwargs, _plain(list(kwargs.values())))))
        return self._computed(lambda: twins.FUNCTIONS[function](*with_tensors(args), **kwargs))

    def _computed(self, compute: Callable[[], object]) -> object:
        return linked(compute, self._give_up)

    # What is not

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        return np.asarray(self.plain, *args, **kwargs)

    def __len__(self) -> int:
        return len(self.plain)

    def __bool__(self) -> bool:
        return bool(self.plain)

    def __repr__(self) -> str:
        return repr(self.plain)

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):  # torch asks every argument for `__torch_function__`
            raise AttributeError(name)
        return getattr(self.plain, name)


def linked(compute: Callable[[], object], give_up: Callable[[], None]) -> object:
    """The array or the arrays that a twin computes. If that fails, NumPy itself has to tell what the call does."""
    with contextlib.suppress(Exception):
        result = compute()
        if isinstance(result, (list, tuple)):
            return type(result)(Array(each, give_up) for each in result)
        if isinstance(result, torch.Tensor) and result.dim():  # NumPy has types of its own for single numbers
            return Array(result, give_up)
    give_up()
    raise TypeError("This array was made during an export. Pass it through numpy.asarray first.")


def with_tensors(given: Any) -> Any:
    """In place of the arrays among the arguments of a call, and with linked numbers for traced sizes."""
    if type(given) is Array:
        return given.tensor
    if type(given) is np.ndarray:
        return torch.from_numpy(given.copy())
    if isinstance(given, (list, tuple)):
        return [with_tensors(each) for each in given]
    if isinstance(given, np.generic) or is_linked(given):
        return item_of(given.item() if isinstance(given, np.generic) else given)
    return given


def _plain(given: Any) -> Any:
    if type(given) is Array:
        return given.plain
    if type(given) in (list, tuple):
        return type(given)(map(_plain, given))
    return given


def _unpacked(numbers: Sequence[Any]) -> Sequence[Any]:
    """A method takes them one by one, or as a tuple."""
    if len(numbers) == 1 and isinstance(numbers[0], (list, tuple)):
        return numbers[0]
    return numbers


def _as_an_index(index: object) -> Any:
    """With a list or an array beside other parts, NumPy and PyTorch may order the axes differently."""
    if type(index) is Array and index.tensor.dtype in (torch.bool, torch.int64):
        return index.tensor
    parts = index if type(index) is tuple else (index,)
    if not all(each is None or each is ... or type(each) in (int, slice) or is_linked(each) for each in parts):
        raise TypeError("only numbers and slices are followed")
    return index


def _as_a_tensor(operand: object, dtype: torch.dtype) -> torch.Tensor:
    own = with_tensors(operand)
    if isinstance(operand, np.ndarray):
        return own.to(dtype)
    if isinstance(own, (torch.Tensor, list)):
        raise TypeError("only arrays and numbers are followed")
    return torch.full((1,), own, dtype=dtype, device="cpu")


def _sample_of(operand: Any) -> object:
    """Something small that NumPy promotes alike."""
    if type(operand) in (Array, np.ndarray) and operand.ndim:
        return np.ones(1, operand.dtype)
    if is_linked(operand):
        return type_in_eager_mode(item_of(operand))(1)
    return operand


def _chosen(condition: object, yes: object, no: object) -> torch.Tensor:
    dtype = np.result_type(_sample_of(yes), _sample_of(no))  # type: ignore[arg-type]
    if dtype.name not in COMPUTED_DTYPES:
        raise TypeError(f"{dtype} is not followed")
    if_true, if_false = (_as_a_tensor(each, twins.dtype_in_torch(dtype)) for each in (yes, no))
    return torch.where(_as_a_tensor(condition, torch.bool), if_true, if_false)


def _elementwise(ufunc: np.ufunc, operands: Sequence[object]) -> torch.Tensor:
    """In the dtype that NumPy picks."""
    samples = list(map(_sample_of, operands))
    with np.errstate(all="ignore"):
        dtype = ufunc(*samples).dtype
    if dtype.kind == "b":  # as of a comparison
        dtype = np.result_type(*samples)  # type: ignore[arg-type]
    if dtype.name not in COMPUTED_DTYPES:
        raise TypeError(f"{dtype} is not followed")
    tensors = [_as_a_tensor(each, twins.dtype_in_torch(dtype)) for each in operands]
    return twins.UFUNCS[ufunc](*tensors)
