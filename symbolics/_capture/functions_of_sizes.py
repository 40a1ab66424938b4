"""Stand-ins for the functions of `math` and NumPy that models call on sizes, whose results stay linked to the graph."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from types import FrameType, ModuleType
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import DTypeLike

from onnxscript_ops._interface import FUNCTIONS_OF_FLOATS, aten, iterables, whole_numbers

from .conversions import is_symbolic, stands_for_a_number, type_in_eager_mode

_NUMPYS_ARANGE = np.arange
_LOGARITHMS = {f"log{base}": functools.partial(whole_numbers.logarithm, base) for base in (2, 10)}
_ON_OBJECTS = ("minimum", "maximum", "clip", "min", "max", "amin", "amax", "sum", "mean", "abs", "power")


def is_linked(number: object) -> bool:
    is_traced = isinstance(number, torch.Tensor) and torch.jit.is_tracing() and number.dim() == 0
    return is_traced or is_symbolic(number) or stands_for_a_number(number)


def item_of(number: Any) -> Any:
    """In a trace, `item` gives a linked number for a tensor that changes with the input."""
    if isinstance(number, torch.Tensor):
        return number.item()
    return number


def _of_a_float(name: str, number: Any) -> Any:
    number = item_of(number)
    on_a_tensor = _LOGARITHMS.get(name) or getattr(torch, name)
    if stands_for_a_number(number):
        return number.mapped(getattr(math, name), on_a_tensor)
    if not is_symbolic(number):
        return getattr(math, name)(number)
    if name == "sqrt":
        return torch.sym_sqrt(number)
    result = on_a_tensor(torch.scalar_tensor(number, dtype=torch.float64)).item()
    if name.startswith("log") and type_in_eager_mode(number) is int:
        return torch.sym_max(result, 0.0)  # torch.export must know that `2 ** math.ceil(result)` is an int
    return result


def _as_float(rounding: Callable[[Any], Any], number: Any) -> object:
    """NumPy's `ceil` and `floor` give floats."""
    return rounding(item_of(number)) * 1.0


def _for_numpy(own: Callable[[Any], object], linked: Callable[[Any], object], number: Any) -> object:
    """A static size gives NumPy's own scalar."""
    number = item_of(number)
    if not is_linked(number):
        return own(number)
    return _with_methods_of_a_scalar(linked(number))


def _with_methods_of_a_scalar(number: Any) -> object:
    """For `np.ceil(np.log(n)).astype(int).item()`. Other linked numbers stand for Python's, which have neither."""
    if is_linked(number):
        number.item = lambda: number
        number.astype = functools.partial(_as_type, number)
    return number


def _as_type(number: Any, dtype: DTypeLike) -> object:
    if np.dtype(dtype) in (np.int32, np.int64):
        whole = torch.sym_int(number) if is_symbolic(number) else math.trunc(number)
        return _with_methods_of_a_scalar(whole)
    if np.dtype(dtype) == np.float64:
        return _with_methods_of_a_scalar(number * 1.0)
    return np.asarray(type_in_eager_mode(number)(number)).astype(dtype)[()]


def _rounded(number: Any) -> object:
    """NumPy's `round` keeps the type."""
    if type_in_eager_mode(number) is int:
        return number + 0
    return _as_float(round, number)


def _logarithm(number: Any, base: Any) -> object:
    return _of_a_float("log", number) / _of_a_float("log", base)


def _power(number: Any, exponent: Any) -> object:
    return (item_of(number) * 1.0) ** item_of(exponent)


def _whole_root(number: Any) -> object:
    return math.floor(cast(float, _of_a_float("sqrt", number)))


def _hypotenuse(first: Any, second: Any) -> object:
    return _of_a_float("sqrt", item_of(first) ** 2 + item_of(second) ** 2)


def _on_objects(function: Callable[..., object], *args: object, **kwargs: object) -> object:
    """NumPy does Python's own arithmetic on objects, which keeps a linked number linked."""
    numbers = [number for each in args for number in aten.as_list(each)]
    are_sizes = any(map(_is_a_traced_size, numbers)) and all(map(_is_a_size_or_a_constant, numbers))
    if kwargs or not are_sizes:
        return function(*args, **kwargs)
    return function(*map(_as_objects, args))


def _is_a_traced_size(number: object) -> bool:
    if isinstance(number, torch.Tensor):
        return is_linked(number) and number.dtype == torch.int64
    return stands_for_a_number(number)


def _is_a_size_or_a_constant(number: object) -> bool:
    return _is_a_traced_size(number) or isinstance(number, (int, float))


def _as_objects(given: object) -> object:
    if not isinstance(given, (list, tuple)):
        return item_of(given)
    return [item_of(each) for each in given]


def _test(name: str, number: Any) -> bool:
    """Such as `isnan`, which becomes a question."""
    truth = getattr(torch, name)(_as_a_tensor(number))
    return bool(truth)


def _as_a_tensor(number: Any) -> torch.Tensor:
    """torch.export takes a symbolic float for a real number, and so would never find it unequal to itself."""
    if isinstance(number, torch.Tensor):
        return number
    if stands_for_a_number(number):
        return number.tensor
    return torch.scalar_tensor(number, dtype=torch.float64)


def _in_place_of(plain: Callable[..., object], linked: Callable[..., object], count: int = 1) -> Callable[..., object]:
    """`linked` serves a call with `count` numbers, of which some change with the input, and `plain` all others."""

    def call(*args: object, **kwargs: object) -> object:
        if len(args) == count and not kwargs and any(map(is_linked, args)):
            return linked(*args)
        return plain(*args, **kwargs)

    return _Proxy(plain, {}, call)


def _product(sizes: Any, *args: Any, **kwargs: Any) -> object:
    is_a_shape = isinstance(sizes, (list, tuple)) and any(map(is_linked, sizes))
    if is_a_shape and not args and not kwargs:
        return math.prod(sizes)
    return np.prod(sizes, *args, **kwargs)


def _arange(*args: Any, **kwargs: Any) -> object:
    """For a loop or an index. Other uses need a linked array, which `arrays.hooks` gives."""
    links_arrays = np.arange is not _NUMPYS_ARANGE
    if links_arrays or kwargs or len(args) != 1 or not is_linked(args[0]):
        return np.arange(*args, **kwargs)
    count = item_of(args[0])
    plain_type = float if issubclass(type_in_eager_mode(count), float) else int
    return iterables.indices_up_to(count, lambda: np.arange(plain_type(count)))


class _Proxy:
    """A module or a function, with some attributes or the call replaced."""

    def __init__(
        self, original: object, replaced: Mapping[str, object], call: Callable[..., object] | None = None
    ) -> None:
        vars(self).update(replaced, _original=original, _call=call)

    def __getattr__(self, name: str) -> object:
        return getattr(self._original, name)

    def __call__(self, *args: object, **kwargs: object) -> object:
        return vars(self)["_call"](*args, **kwargs)


def _stand_ins(module: ModuleType) -> dict[str, Callable[..., object]]:
    linked: dict[str, Callable[[Any], object]] = {
        name: functools.partial(_of_a_float, name) for name in FUNCTIONS_OF_FLOATS
    }
    if module is np:
        linked["ceil"] = functools.partial(_as_float, math.ceil)
        linked["floor"] = functools.partial(_as_float, math.floor)
        linked["round"] = linked["around"] = _rounded
        linked = {name: functools.partial(_for_numpy, getattr(np, name), each) for name, each in linked.items()}
    else:
        linked["isqrt"] = _whole_root
        linked["fabs"] = functools.partial(_as_float, abs)
        linked.update({name: functools.partial(_test, name) for name in ("isnan", "isinf", "isfinite")})
    stand_ins: dict[str, Callable[..., object]] = {
        name: _in_place_of(getattr(module, name), each) for name, each in linked.items()
    }
    if module is np:
        stand_ins["prod"] = _product
        stand_ins["arange"] = _arange
        for name in _ON_OBJECTS:
            function = getattr(np, name)
            stand_ins[name] = _Proxy(function, {}, functools.partial(_on_objects, function))
    else:
        stand_ins["log"] = _in_place_of(stand_ins["log"], _logarithm, count=2)
        stand_ins["pow"] = _in_place_of(math.pow, _power, count=2)
        stand_ins["hypot"] = _in_place_of(math.hypot, _hypotenuse, count=2)
    return stand_ins


_STAND_INS = {module: _stand_ins(module) for module in (math, np)}


def stand_ins_for(frame: FrameType) -> dict[str, object]:
    """By the global names under which its code reaches one of those modules, or one of their functions."""
    used = {name: frame.f_globals.get(name) for name in frame.f_code.co_names}
    links: dict[str, object] = {}
    for module, stand_ins in _STAND_INS.items():
        for name, value in used.items():
            if value is module and not used.keys().isdisjoint(stand_ins):
                links[name] = _Proxy(module, stand_ins)
            for own, stand_in in stand_ins.items():
                if value is getattr(module, own):
                    links[name] = stand_in
    return links
