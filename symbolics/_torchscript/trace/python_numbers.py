"""Giving Python the numbers that it takes out of traced tensors: linked if that can be, or noted as lost."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol, cast

import numpy as np
import torch

from onnxscript_ops._interface import (
    DATA,
    HASH_OF_ANY_SIZE,
    KeyForm,
    LinkedShape,
    Run,
    WholeShape,
    is_the_users,
    takes_numbers_for_the_user,
)

from ..._capture import reach
from .. import private_torch
from ..graph import facts, locations
from . import callers, plain_sizes
from .conditions import TracedCondition, has_the_value
from .fallbacks import Fallbacks, SizesAs, TraceAgain
from .layouts import strides_as_products
from .losses import Losses
from .numbers import Number, replace_numbers
from .open_trace import OpenTrace
from .traced_sizes import SizedCalls, is_number, is_size, may_be_a_size
from .ways import Mistraced

_GIVE_ALL_ELEMENTS = ("tolist", "numpy", "__array__", "__dlpack__")


class Watched(Protocol):
    widest_float: torch.dtype
    trace: OpenTrace
    losses: Losses
    sized_calls: SizedCalls
    conditions: dict[int, torch.Value]

    @property
    def is_tracing(self) -> bool: ...

    def unwatched(self) -> AbstractContextManager[object]: ...

    def watching_again(self) -> AbstractContextManager[object]: ...

    def ask(self, truth: object) -> bool: ...

    def changes(self, tensor: torch.Tensor) -> bool: ...

    def hangs_on_data(self, tensor: torch.Tensor) -> bool: ...


class PythonNumbers:
    """It is the tracer of each `Number` that it makes."""

    def __init__(self, watched: Watched, run: Run, fallbacks: Fallbacks) -> None:
        self._watched = watched
        self._run = run
        self._fallbacks = fallbacks
        self.widest_float = watched.widest_float
        self._lent: list[torch.Tensor] = []
        self.has_linked = False
        self.has_a_new_doubt = False

    @property
    def is_open(self) -> bool:
        """Not once the model has raised, as when a number is still needed for the error's text."""
        return self._watched.is_tracing

    def unwatched(self) -> AbstractContextManager[object]:
        return self._watched.unwatched()

    def as_in_python(self, number: torch.Tensor) -> torch.Tensor:
        """In float64, if it is arithmetic on sizes and the target has float64."""
        if not self.is_open or self.widest_float != torch.float64:
            return number
        return self._watched.sized_calls.as_in_python(number)

    def is_a_python_float(self, number: object) -> bool:
        """Whether it is traced, and in eager mode a float."""
        if type(number) is Number:
            return isinstance(number.plain, float)
        return is_number(number) and self.as_in_python(number) is not number

    def as_a_wide_tensor(self, number: object) -> object:
        """With all the digits that it has in eager mode. A plain number stays one."""
        if type(number) is Number:
            return number.converted(number.tensor.device, self.widest_float)
        if is_number(number):
            return self.as_in_python(number).to(self.widest_float)
        return number

    def with_plain_numbers(self, results: object) -> object:
        """The tracer takes nothing else for a number that the model returns."""
        if not self.has_linked:
            return results
        return replace_numbers(results, lambda number: number.leave("item"))

    def lose(self, tensor: torch.Tensor, name: str) -> torch.Tensor:
        """Python takes the plain value of a tensor. Returns the tensor to take it from."""
        place = callers.place()
        if not takes_numbers_for_the_user(place.code) or not self._watched.changes(tensor):
            return tensor
        self._link_the_taker(name.strip("_"))
        with private_torch.tracing_inside_a_constructor():
            if name in ("__int__", "int") and tensor.is_floating_point():  # many values give this number
                tensor = tensor.long()
            case = self._run.case_of(lambda each: self._watched.ask(tensor == each))
            if case is not None:
                with private_torch.not_tracing():
                    return torch.full_like(tensor, case)
            traced = tensor.clone()  # whatever is written to it later
        if name != "str" and DATA in self._watched.trace.sources(tensor):
            self._run.note_unknown_number()
        is_from_data = self._watched.hangs_on_data(tensor)
        with private_torch.not_tracing():
            example = tensor.detach().clone()
            taken, keep = self._run.take_number(example, is_from_data)

        def guard() -> None:
            keep(TracedCondition(self._watched.trace, has_the_value(traced, example), self._watched.conditions))

        self._watched.losses.converted(tensor, name, place, guard)
        return tensor if taken is example else taken

    def key_for(self, number: torch.Tensor, form: KeyForm) -> float | None:
        """The key of some table that a number equals. Each key is a question, unlike a lookup that misses."""
        if not is_the_users(callers.place().file) or not self._watched.changes(number):
            return None
        return self._run.look_up(lambda key: self._watched.ask(number == key), form)

    def hash_of(self, size: torch.Tensor) -> int | None:
        """A tensor's hash is its address, so that `x.size(1) in {3, 4}` would never hold.

        None leaves it that one, with which a size misses every cache and stays in the graph.
        """
        key = self.key_for(size, KeyForm.HASH)
        if key is not None:
            return hash(key)
        if self._run.has_looked_up_blindly():
            return hash(self.convert(torch.Tensor.tolist, size, (), {}))
        if self.is_a_size(size):
            if plain_sizes.is_in_a_lookup() and not self._watched.changes(size):
                return hash(self.plain_size(size, "hash"))
            self.doubt_the_trace()
        if reach.has_a_set(callers.caller()):
            return HASH_OF_ANY_SIZE
        return None

    def size_to_spell(self, size: torch.Tensor) -> float:
        key = self.key_for(size, KeyForm.TEXT)
        return self.plain_size(size, "str") if key is None else key

    def _link_the_taker(self, conversion: str) -> None:
        """With a stand-in for the function that has asked for a number, the next run may not lose it."""
        if conversion in ("float", "array") or (conversion == "index" and callers.may_be_in("isqrt")):
            self._run.link_builtins("math")
        if conversion in ("int", "float"):
            self._run.link_builtins("int", "float")
        if conversion == "index" and callers.may_be_in("range"):
            self._run.link_builtins("range")
        if conversion == "index" and callers.may_be_in("numel") and self._run.is_example:
            self._link_shapes()
        if conversion in ("index", "float", "int", "array"):
            self._run.link_builtins("arrays")

    def _link_shapes(self) -> None:
        """The `numel` of a `torch.Size` is a plain number, and cannot be hooked."""
        if not self._fallbacks.counts_in_shapes:
            self._fallbacks.counts_in_shapes = True
            self._fallbacks.tests_types_at = callers.place_in_the_model().where  # ours is of another type
            raise TraceAgain

    def sizes_for_the_model(self, sizes: torch.Tensor | torch.Size) -> object:
        fallbacks = self._fallbacks
        fallbacks.has_given_sizes = True
        if plain_sizes.may_test_a_type():
            self.doubt_the_trace()
        if fallbacks.sizes is SizesAs.NUMBERS:
            with self._watched.watching_again():
                return plain_sizes.as_numbers(sizes)
        if isinstance(sizes, torch.Size) and self._run.compares_whole_shapes():
            return WholeShape(sizes)
        if fallbacks.counts_in_shapes and isinstance(sizes, torch.Size) and callers.may_be_in("numel"):
            return LinkedShape(sizes)
        return sizes

    def doubt_the_trace(self) -> None:
        """Python may have told a size from an `int` here. So the trace will be compared with an eager call."""
        self._run.note_a_type_test()
        fallbacks = self._fallbacks
        if fallbacks.sizes is SizesAs.TENSORS_IF_RIGHT and self._run.is_example and not fallbacks.tests_types_at:
            fallbacks.tests_types_at = callers.place_in_the_model().where
            self.has_a_new_doubt = True

    def doubt_a_side(self) -> None:
        """Once it has returned."""
        if self._fallbacks.sizes is SizesAs.TENSORS_IF_RIGHT and not self._run.is_trial:
            for code, line in self._run.own_type_tests():
                self._fallbacks.tests_types_at = f"{code.co_filename}:{line}"
                self._fallbacks.has_a_doubtful_side = True

    def require_no_size_in(self, index: object) -> None:
        """A list with a tensor in it, unlike `[0, n - 1]` in eager mode, is taken for one index to each axis."""
        if type(index) is list:
            for value in map(private_torch.traced_value, filter(is_number, index)):
                self._require_no_size(value, lambda: callers.place_in_the_model().where)

    def require_no_size_as_contents(self) -> None:
        """Once the model has returned. Given a tensor for `n`, `torch.LongTensor(n)` is that tensor itself."""
        for node in facts.nodes_of_kind(self._watched.trace.graph, "aten::alias"):
            self._require_no_size(node.inputsAt(0), functools.partial(locations.of_node, node))

    def _require_no_size(self, value: torch.Value | None, where: Callable[[], str]) -> None:
        """The next trace gets its sizes as numbers, and so shows whether this is one."""
        if self._fallbacks.sizes is SizesAs.TENSORS_IF_RIGHT and value is not None and may_be_a_size(value):
            self._fallbacks.tests_types_at = where()
            raise Mistraced

    def convert(
        self, func: Callable[..., object], tensor: torch.Tensor, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> object:
        """As `int(x)` and `x.item()` do."""
        name = func.__name__
        if name == "item":
            linked = self._linked_item(tensor)
            if linked is not None:
                return linked
        taken = self._taken_by(name, tensor)
        with private_torch.not_tracing():
            return func(taken, *args, **kwargs)

    def lend(self, describe: Callable[[torch.Tensor], object], tensor: torch.Tensor) -> object:
        """Another library gets the address of the elements, and does not keep a trial's copy of them alive."""
        taken = self._taken_by("__array__", tensor)
        self._lent.append(taken)
        with private_torch.not_tracing():
            return describe(taken)

    def _taken_by(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        """The tensor that a conversion is to read."""
        taken = self.lose(tensor, name)
        if name in _GIVE_ALL_ELEMENTS and not callers.is_inside_a_function_with_a_symbolic():
            return self._with_sizes_lost(tensor, taken, name)
        return taken

    def _with_sizes_lost(self, tensor: torch.Tensor, taken: torch.Tensor, name: str) -> torch.Tensor:
        """Python can count the elements, too. So a trial with other numbers also gives it another count of them."""
        for axis in range(tensor.dim()):
            count = self.plain_size(cast(torch.Tensor, tensor.size(axis)), name)
            with private_torch.not_tracing():
                length = taken.size(axis)
                if count != length:
                    # A trial with 0 or -1 must keep an element to show that number.
                    other_length = min(max(count, 1), length + 1) if count >= -1 else 0
                    taken = _with_length(taken, axis, other_length)
        return taken

    def elements(self, func: Callable[..., object], tensor: torch.Tensor, kwargs: Mapping[str, object]) -> object:
        """As `tolist()` and `numpy()` give them."""
        is_for_the_model = is_the_users(callers.caller().f_code.co_filename)
        if is_for_the_model and self._watched.changes(tensor) and not callers.is_inside_a_function_with_a_symbolic():
            kind = list if func is torch.Tensor.tolist else np.ndarray
            with self._watched.watching_again():
                linked = self._run.linked_elements(tensor, kind)
            if linked is not None:
                return linked
        return self.convert(func, tensor, (), kwargs)

    def _linked_item(self, tensor: torch.Tensor) -> object:
        """None where the plain number will do."""
        if tensor.dtype == torch.bool:
            return self._watched.ask(tensor)
        if not self._run.links_numbers or tensor.is_complex() or not self._watched.changes(tensor):
            return None
        self.has_linked = True
        self._run.note_linked_number()
        with private_torch.not_tracing():
            plain = tensor.item()
        scalar = tensor.reshape(()) if tensor.dim() else tensor
        own = scalar.detach().clone()
        self._watched.sized_calls.items.add(private_torch.value_of(own))
        return Number(plain, own, self)

    def length(self, tensor: torch.Tensor) -> object:
        """`len(tensor)`: linked to the size for the user's code, and otherwise a number that the trace loses."""
        size = cast(torch.Tensor, tensor.size(0))  # in a trace
        if is_the_users(callers.caller().f_code.co_filename):
            linked = self._linked_item(size)
            if linked is not None:
                self._run.link_builtins("len", "max", "min")
                return linked
        return self.plain_size(size, "len")

    def is_a_size(self, given: object) -> bool:
        """Whether it is made of sizes, and not of constants alone, as a model's own counter may be."""
        if not is_number(given) or given.dtype != torch.int64 or not is_size(given):
            return False
        return bool(self._watched.trace.sources(given))

    def is_made_of_sizes(self, given: object) -> bool:
        """As `is_a_size`, or a float such as `n / 2`."""
        if not is_number(given):
            return False
        sources = self._watched.trace.sources(given)
        return bool(sources) and DATA not in sources

    def plain_size(self, size: torch.Tensor, taker: str) -> int:
        taken = self.lose(size, taker)
        with private_torch.not_tracing():
            return int(taken)

    def strides(self, tensor: torch.Tensor, dim: int | None = None) -> object:
        """The tracer takes them for constants. Each that is a product of dynamic sizes is linked to those."""
        strides: list[object] = list(tensor.stride())
        for axis, product in strides_as_products(tensor).items():
            if dim is None or dim % tensor.dim() == axis:
                strides[axis] = self.convert(torch.Tensor.item, product, (), {})
        if dim is None:
            return tuple(strides)
        return strides[dim]


def _with_length(tensor: torch.Tensor, axis: int, length: int) -> torch.Tensor:
    """Its elements repeat along that axis, or are zeros if it has none."""
    if not tensor.size(axis):
        shape = list(tensor.shape)
        shape[axis] = length
        return tensor.new_zeros(shape)
    places = torch.arange(length, device=tensor.device)
    return tensor.index_select(axis, places % tensor.size(axis))
