"""Hooks where an array or a list is made of a dynamic size, and where it becomes a tensor."""

from __future__ import annotations

import contextlib
import functools
import itertools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike

from onnxscript_ops._interface import Patches, aten, held, is_ours, iterables

from .. import conversions
from ..conversions import stands_for_a_number
from ..functions_of_sizes import is_linked
from . import lists, twins
from .array import Array, linked, with_tensors
from .calls import can_link, tensor_of
from .elements import Elements

_GiveUp = Callable[[], None]
_Original = Callable[..., object]
_Constructor = Callable[..., torch.Tensor]
_LEGACY_TYPES = ("FloatTensor", "DoubleTensor", "HalfTensor", "LongTensor", "IntTensor", "ByteTensor", "BoolTensor")


@contextlib.contextmanager
def in_force(give_up: _GiveUp, roots: object) -> Iterator[None]:
    """During one run, which `give_up` ends. `roots` are the model and its arguments, which must keep no stand-in."""
    patches = Patches()
    patches.on_undo(aten.forget_the_compilers_tables)
    try:
        _hook_sources(give_up, patches)
        _hook_constructors(patches)
        yield
        if any(isinstance(each, (Array, Elements, lists.RepeatedTensors)) for each in held(roots)):
            give_up()
    finally:
        patches.undo()


@contextlib.contextmanager
def in_an_eager_call() -> Iterator[None]:
    """Meanwhile `tolist()` and `numpy()` give our stand-ins, which then hold plain numbers."""
    patches = Patches()
    try:
        patches.wrap(torch.Tensor, "tolist", functools.partial(_disguised, list))
        patches.wrap(torch.Tensor, "numpy", functools.partial(_disguised, np.ndarray))
        yield
    finally:
        patches.undo()


def _disguised(kind: type, original: _Original, tensor: torch.Tensor, /, **options: object) -> object:
    is_for_us = is_ours(sys._getframe(2).f_code.co_filename)  # the frame between is that of the patch
    if is_for_us or options or not tensor.dim() or not can_link(tensor, kind):
        return original(tensor, **options)
    if kind is list:
        return Elements(tensor.clone(), give_up=lambda: None)
    return Array(tensor.detach(), give_up=lambda: None)


def _is_followed(contents: object) -> bool:
    """An array or a list, and not a lone number."""
    if type(contents) is Array:
        return True
    return not is_linked(contents) and lists.changes(contents)


# Sources


def _hook_sources(give_up: _GiveUp, patches: Patches) -> None:
    for name, twin in twins.MAKERS.items():
        patches.wrap(np, name, functools.partial(_make, twin, give_up))
    for name, twin in twins.GRIDS.items():
        patches.put(np, name, _Grid(getattr(np, name), twin, give_up))
    patches.wrap(np, "array", functools.partial(_array, give_up))
    patches.wrap(np, "asarray", functools.partial(_as_array, give_up))
    patches.wrap(conversions, "list_of", functools.partial(_list, give_up))
    patches.wrap(torch.Tensor, "__rmul__", functools.partial(_repeat, give_up))
    if hasattr(torch, "SymFloat"):  # as every torch with a dynamo exporter does
        patches.wrap(torch.SymInt, "__rmul__", functools.partial(_repeat, give_up))


def _make(twin: twins.Twin, give_up: _GiveUp, original: _Original, /, *args: object, **kwargs: object) -> object:
    given = [*args, *kwargs.values()]
    if not lists.changes(given) or lists.has_a_dtype_of_its_own(given):
        return original(*args, **kwargs)
    options = {name: with_tensors(each) for name, each in kwargs.items()}
    return linked(lambda: twin(*with_tensors(args), **options), give_up)


class _Grid:
    """In the place of `np.mgrid` or `np.ogrid`."""

    def __init__(self, original: Mapping[object, object], twin: twins.Twin, give_up: _GiveUp) -> None:
        self._original = original
        self._twin = twin
        self._give_up = give_up

    def __getitem__(self, index: slice | tuple[slice, ...]) -> object:
        if type(index) is not tuple:
            return self._original[index]
        bounds = [[each.start, each.stop, each.step] for each in index]
        if not any(is_linked(number) and lists.changes(number) for part in bounds for number in part):
            return self._original[index]
        return linked(lambda: self._twin(*with_tensors(bounds)), self._give_up)


def _array(give_up: _GiveUp, original: _Original, /, *args: Any, **kwargs: Any) -> object:
    if not args or not _is_followed(args[0]) or lists.has_a_dtype_of_its_own(args[0]):
        return original(*args, **kwargs)
    return linked(lambda: _twin_of_array(*args, **kwargs), give_up)


def _twin_of_array(contents: object, dtype: DTypeLike | None = None) -> torch.Tensor:
    tensor = tensor_of(contents, torch.float64)
    if dtype is not None:
        tensor = tensor.to(twins.dtype_in_torch(dtype))
    return tensor.clone()


def _as_array(give_up: _GiveUp, original: _Original, /, *args: object, **kwargs: object) -> object:
    if not args or type(args[0]) is not Array:
        return _array(give_up, original, *args, **kwargs)
    if len(args) == 1 and not kwargs:
        return args[0]
    return original(*args, **kwargs)


def _list(give_up: _GiveUp, original: _Original, /, *args: object) -> object:
    """`list(range(n))`, and `list(lengths)` of a tensor or of a linked list."""
    numbers = _numbers_to_list(args[0]) if len(args) == 1 else None
    if numbers is None:
        return original(*args)
    return Elements(numbers, give_up)


def _numbers_to_list(given: object) -> torch.Tensor | None:
    if isinstance(given, Elements):
        return given.tensor
    if not isinstance(given, torch.Tensor):
        return iterables.take_the_numbers(given)
    has_whole_numbers = given.dim() == 1 and given.dtype == torch.int64
    return given.clone() if has_whole_numbers and lists.changes(given.size(0)) else None


def _repeat(give_up: _GiveUp, original: _Original, count: object, items: object) -> object:
    """Python asks the count first, in `[0.5] * n`."""
    if type(items) is not list or not items or not lists.changes(count):
        return original(count, items)
    if lists.holds_numbers(items):
        return lists.Repeated(items, count, give_up)
    if all(isinstance(each, torch.Tensor) for each in items):
        return lists.RepeatedTensors(items, count, give_up)
    return original(count, items)


# The constructors that no watcher sees. `calls.py` has the others.


def _hook_constructors(patches: Patches) -> None:
    patches.wrap(torch, "from_numpy", _from_numpy)
    patches.wrap(torch.Tensor, "__new__", _new)
    for owner, name in itertools.product((torch, torch.cuda), _LEGACY_TYPES):
        original = getattr(owner, name)
        # `x.type(torch.LongTensor)` goes by the name of the class.
        patches.put(owner, name, _LegacyType(f"{owner.__name__}.{name}", (), {"_original": original}))


def _from_numpy(original: _Constructor, array: object) -> torch.Tensor:
    if type(array) is Array:
        return array.tensor.detach()
    return original(array)


def _new(original: _Constructor, cls: type, /, *args: object, **kwargs: object) -> torch.Tensor:
    if cls is not torch.Tensor:
        return original(cls, *args, **kwargs)
    return _construct(functools.partial(original, cls), torch.get_default_dtype(), "cpu", *args, **kwargs)


def _construct(
    original: _Constructor, dtype: torch.dtype, device: str, /, *args: object, **kwargs: object
) -> torch.Tensor:
    if not kwargs and _are_linked_sizes(args):
        return torch.empty(args, dtype=dtype, device=device)  # type: ignore[arg-type]
    takes_contents = len(args) == 1 and not kwargs and not isinstance(args[0], torch.Size)
    if not takes_contents or not (_is_followed(args[0]) or lists.holds_tensors(args[0])):
        return original(*args, **kwargs)
    return tensor_of(args[0], torch.float64).to(device, dtype)


def _are_linked_sizes(args: Sequence[object]) -> bool:
    """As in `torch.LongTensor(len(x), 2)`. The tracer follows the sizes that are tensors."""
    return any(map(stands_for_a_number, args)) and all(isinstance(each, int) or is_linked(each) for each in args)


class _LegacyType(type):
    """Takes the place of a class such as `torch.LongTensor`, whose own call cannot be hooked."""

    _original: Any  # of a type that torch does not name

    def __call__(cls, *args: object, **kwargs: object) -> torch.Tensor:
        device = "cuda" if cls._original.is_cuda else "cpu"
        return _construct(cls._original, cls._original.dtype, device, *args, **kwargs)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls._original)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls._original

    def __hash__(cls) -> int:
        return hash(cls._original)

    def __getattr__(cls, name: str) -> object:
        return getattr(cls._original, name)
