"""A Python number that stays linked to the trace, so that `if x.max().item() > 1` is still a question on `x`.

A tensor cannot stand in for it: `n += 1` would write to it, and it has no `round`, and another hash.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar, Union, cast

import torch

from onnxscript_ops._interface import KeyForm, LinkedNumber, LinkedShape, Patches, aten, whole_numbers

from .. import private_torch

_Plain = Union[int, float]
_Nested = TypeVar("_Nested")
_FUNCTIONS_OF_SIZES = ("zeros", "ones", "empty", "rand", "randn")
_FUNCTIONS_OF_SCALARS = ("arange", "full", "full_like", "linspace", "logspace")
_METHODS_OF_SIZES = ("expand", "new_zeros", "new_ones", "new_empty")


class Tracer(Protocol):
    @property
    def is_open(self) -> bool: ...

    @property
    def widest_float(self) -> torch.dtype: ...

    def unwatched(self) -> AbstractContextManager[object]: ...

    def as_in_python(self, number: torch.Tensor) -> torch.Tensor:
        """In float64, if it is arithmetic on sizes."""

    def lose(self, tensor: torch.Tensor, name: str) -> torch.Tensor:
        """Python takes the number out of this tensor, or out of the one that is returned in its place."""

    def key_for(self, number: torch.Tensor, form: KeyForm) -> float | None:
        """The key of some table that it equals."""


def quotient(dividend: Any, divisor: Any) -> Any:
    """For `29 / n`, a tensor multiplies by its reciprocal. Python's `int(n * (29 / n))` then comes out otherwise."""
    if isinstance(divisor, torch.Tensor) and not isinstance(dividend, torch.Tensor):
        dividend = torch.full_like(divisor, dividend)
    return dividend / divisor


def _arithmetic(function: Callable[..., object], is_reflected: bool = False) -> Callable[[Number, object], object]:
    """The method of `Number` for a binary operator, such as `__add__` or `__radd__`."""

    def method(self: Number, other: object) -> object:
        if not isinstance(other, (int, float)):
            return NotImplemented
        if is_reflected:
            return self.apply(function, other, self)
        return self.apply(function, self, other)

    return method


def _conversion(function: Callable[..., object], name: str) -> Callable[..., object]:
    def method(self: Number, *arguments: object) -> object:
        return function(self.leave(name), *arguments)

    return method


class Number(LinkedNumber):
    plain: _Plain

    def __init__(self, plain: _Plain, tensor: torch.Tensor, tracer: Tracer) -> None:
        self.plain = plain
        self.tensor = tensor
        self._tracer = tracer

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance(number, float)`."""
        return type(self.plain)

    def leave(self, name: str) -> _Plain:
        """The plain number, for a use by `name` that the trace cannot follow."""
        if not self._tracer.is_open:
            return self.plain
        with self._tracer.unwatched():
            taken = self._tracer.lose(self.tensor, name)
            with private_torch.not_tracing():
                if taken is self.tensor:
                    return self.plain
                return type(self.plain)(taken)

    def apply(self, function: Callable[..., object], *operands: object) -> object:
        """Compute on the plain numbers and on their tensors alike, so that the result stays linked."""
        plains = [each.plain if type(each) is Number else each for each in operands]
        result = function(*plains)
        if not self._tracer.is_open:
            return result
        is_float = any(isinstance(each, float) for each in (*plains, result))
        dtype = self._tracer.widest_float if is_float else torch.int64
        tensors = [each.converted(self.tensor.device, dtype) if type(each) is Number else each for each in operands]
        traced = function(*tensors)
        assert isinstance(traced, torch.Tensor)
        if isinstance(result, (int, float)) and not isinstance(result, bool):
            return Number(result, traced, self._tracer)
        return bool(traced)

    def with_its_own_tensor(self) -> Number:
        if private_torch.graph_being_traced() is None:  # it is left from an earlier export
            return self
        value = private_torch.traced_value(self.tensor)
        if value is None:
            return self
        with private_torch.not_tracing():
            tensor = self.tensor.clone()
        private_torch.set_traced_value(tensor, value)
        return Number(self.plain, tensor, self._tracer)

    def converted(self, device: torch.device, dtype: torch.dtype) -> torch.Tensor:
        """The tracer would record even a `to` that does nothing, and read its result from then on."""
        if (self.tensor.device, self.tensor.dtype) == (device, dtype):
            return self.tensor
        return self.tensor.to(device, dtype)

    def _as_text(self) -> _Plain:
        """A whole number's text may pick a layer. That of a float is for people."""
        if isinstance(self.plain, float):
            return self.plain
        return self._as_a_key("str")

    def _as_a_key(self, name: str) -> _Plain:
        if not self._tracer.is_open:
            return self.plain
        with self._tracer.unwatched():
            key = self._tracer.key_for(self.tensor, KeyForm.TEXT if name == "str" else KeyForm.HASH)
        return self.leave(name) if key is None else key

    def __hash__(self) -> int:
        return hash(self._as_a_key("hash"))

    def __format__(self, spec: str) -> str:
        return format(self._as_text(), spec)

    def __repr__(self) -> str:
        return repr(self._as_text())

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> object:
        return self.apply(operator.neg, self)

    def __abs__(self) -> object:
        return self.apply(operator.abs, self)

    def __ceil__(self) -> object:
        return self._rounded(math.ceil, torch.ceil)

    def __floor__(self) -> object:
        return self._rounded(math.floor, torch.floor)

    def __trunc__(self) -> object:
        return self._rounded(math.trunc, torch.Tensor.long)

    def __round__(self, digits: int | None = None) -> object:
        if digits is None:
            return self._rounded(round, torch.round)
        return round(self.leave("round"), digits)

    def mapped(self, plain: Callable[[float], float], traced: Callable[[torch.Tensor], torch.Tensor]) -> object:
        """By a function of `math`, and its twin in torch."""
        if not self._tracer.is_open:
            return plain(self.plain)
        return Number(plain(self.plain), traced(self.tensor.to(self._tracer.widest_float)), self._tracer)

    def _rounded(self, plain: Callable[[float], int], traced: Callable[[torch.Tensor], torch.Tensor]) -> object:
        if isinstance(self.plain, int) or not self._tracer.is_open:
            if self._tracer.is_open:
                return self
            return plain(self.plain)
        return Number(plain(self.plain), traced(self.tensor).long(), self._tracer)

    def bit_length(self) -> object:
        length = cast(int, self.plain).bit_length()
        if not self._tracer.is_open:
            return length
        return Number(length, whole_numbers.bit_length(self.tensor), self._tracer)

    def __invert__(self) -> object:
        return -1 - self

    def is_integer(self) -> object:
        return self == math.floor(self)  # type: ignore[call-overload]

    def __rmul__(self, other: object) -> object:
        if type(other) is list and self._tracer.is_open:  # as in `[0] * len(x)`
            return other * self.tensor  # type: ignore[operator]
        return _arithmetic(operator.mul, True)(self, other)

    def __pow__(self, exponent: object) -> object:
        return self._power(self, exponent)

    def __rpow__(self, base: object) -> object:
        return self._power(base, self)

    def _power(self, base: object, exponent: object) -> object:
        if not isinstance(base, (int, float)) or not isinstance(exponent, (int, float)):
            return NotImplemented
        if isinstance(base, int) and isinstance(exponent, int) and exponent < 0:  # a question, if it is linked
            base = base * 1.0
        return self.apply(operator.pow, base, exponent)

    def __divmod__(self, other: object) -> tuple[object, object]:
        return self // other, self % other

    def __rdivmod__(self, other: object) -> tuple[object, object]:
        return other // self, other % self

    def __pos__(self) -> object:
        return self

    def __getattr__(self, name: str) -> object:
        """Such as `to_bytes`."""
        getattr(self.plain, name)  # a probe for what no number has takes nothing
        return getattr(self.leave(name), name)

    def __reduce_ex__(self, protocol: object) -> tuple[type, tuple[_Plain]]:
        return type(self.plain), (self.leave("copy"),)

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        """Reached only once the trace has ended. Until then the watcher puts the tensor in its place."""
        args, kwargs = replace_numbers((args, kwargs or {}), lambda number: number.leave("item"))
        return function(*args, **kwargs)

    __add__ = _arithmetic(operator.add)
    __radd__ = _arithmetic(operator.add, True)
    __sub__ = _arithmetic(operator.sub)
    __rsub__ = _arithmetic(operator.sub, True)
    __mul__ = _arithmetic(operator.mul)
    __mod__ = _arithmetic(operator.mod)
    __rmod__ = _arithmetic(operator.mod, True)
    __truediv__ = _arithmetic(operator.truediv)
    __rtruediv__ = _arithmetic(quotient, True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, True)
    __and__ = __rand__ = _arithmetic(operator.and_)
    __or__ = __ror__ = _arithmetic(operator.or_)
    __xor__ = __rxor__ = _arithmetic(operator.xor)
    __lshift__ = _arithmetic(operator.lshift)
    __rlshift__ = _arithmetic(operator.lshift, True)
    __rshift__ = _arithmetic(operator.rshift)
    __rrshift__ = _arithmetic(operator.rshift, True)
    __lt__ = _arithmetic(operator.lt)
    __le__ = _arithmetic(operator.le)
    __gt__ = _arithmetic(operator.gt)
    __ge__ = _arithmetic(operator.ge)
    __eq__, __ne__ = _arithmetic(operator.eq), _arithmetic(operator.ne)  # type: ignore[assignment]
    __int__ = _conversion(int, "int")
    __float__ = _conversion(float, "float")
    __index__ = _conversion(operator.index, "__index__")


def round_as_items(tracer: Tracer, patches: Patches) -> None:
    """A tensor has no `__ceil__`, so `math.ceil(n / 8)` would take a plain float, which few sizes share."""
    methods = {"__ceil__": torch.ceil, "__floor__": torch.floor, "__round__": torch.round}
    for name, rounded in methods.items():
        patches.add(torch.Tensor, name, functools.partialmethod(_rounded_item, tracer, rounded))


def _rounded_item(
    tensor: torch.Tensor, tracer: Tracer, rounded: Callable[[torch.Tensor], torch.Tensor], digits: int | None = None
) -> object:
    tensor = tracer.as_in_python(tensor)
    if digits is not None:
        return round(tensor.item(), digits)
    if tensor.is_floating_point():
        tensor = rounded(tensor)
    return tensor.long().item()


def pack_sizes(patches: Patches) -> None:
    """In `torch.zeros(len(x), 3)`, torch takes a leading `Number` for the whole shape, and rejects the rest."""
    for name in _FUNCTIONS_OF_SIZES:
        patches.wrap(torch, name, functools.partial(_with_sizes_packed, 0))
    for name in _METHODS_OF_SIZES:
        patches.wrap(torch.Tensor, name, functools.partial(_with_sizes_packed, 1))


def _with_sizes_packed(first: int, function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    sizes = args[first:]
    if sizes and type(sizes[0]) is Number:
        return function(*args[:first], sizes, **kwargs)
    return function(*args, **kwargs)


def pass_as_scalars(patches: Patches) -> None:
    """Before torch 2.9, `torch.arange(t.item())` rejects a `Number` before the watcher can put its tensor there."""
    if aten.torch_version() >= (2, 9):
        return
    for name in _FUNCTIONS_OF_SCALARS:
        patches.wrap(torch, name, _past_the_parser)
    patches.wrap(torch.Tensor, "new_full", _past_the_parser)


def _past_the_parser(function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    numbers = [each for each in (*args, *kwargs.values()) if type(each) is Number]
    if numbers:
        return torch.overrides.handle_torch_function(function, numbers, *args, **kwargs)
    return function(*args, **kwargs)


def replace_numbers(given: _Nested, replacement: Callable[[Number], object]) -> _Nested:
    """In the arguments of a call."""
    return cast(_Nested, _replaced(given, replacement))


def _replaced(given: object, replacement: Callable[[Number], object]) -> object:
    if type(given) is Number:
        return replacement(given)
    if type(given) is list or type(given) is tuple:
        return type(given)(_replaced(each, replacement) for each in given)
    if type(given) is LinkedShape:
        return _replaced(tuple(given), replacement)
    if type(given) is dict:
        return {key: _replaced(each, replacement) for key, each in given.items()}
    if type(given) is slice:
        return slice(*(_replaced(each, replacement) for each in (given.start, given.stop, given.step)))
    return given


def as_argument(number: Number, arguments: Sequence[object]) -> torch.Tensor:
    """A tensor that leads to the dtype which the plain number would lead to."""
    lead = next((each for each in arguments if isinstance(each, torch.Tensor)), None)
    return number.converted(number.tensor.device, _dtype_beside(lead, number.plain))


def _dtype_beside(lead: torch.Tensor | None, plain: _Plain) -> torch.dtype:
    if isinstance(plain, float):
        if lead is None:
            return torch.get_default_dtype()
        return torch.result_type(lead, 1.0)
    if lead is not None and lead.dim() == 0 and not lead.is_floating_point():
        return torch.result_type(lead, 1)
    return torch.int64
