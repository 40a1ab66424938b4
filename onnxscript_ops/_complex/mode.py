"""Running a model so that a trace sees only real tensors.

The model still gets a complex tensor from each call, but that one is made outside the trace, and stands for a pair.
"""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

import torch

from .._core import aten
from .._core.errors import UnsupportedError
from .._core.locations import describe
from .._objects import structure
from .._objects.structure import Leaf
from . import rules
from .pair import Pair, as_pair


class Tracer(Protocol):
    @property
    def is_tracing(self) -> bool:
        """Whether the model is running, and its calls go into a graph."""

    def changes(self, tensor: torch.Tensor) -> bool: ...


class RealParts(torch.overrides.TorchFunctionMode):
    def __init__(self, tracer: Tracer, not_tracing: Callable[[], AbstractContextManager[object]]) -> None:
        super().__init__()
        self._tracer = tracer
        self._not_tracing = not_tracing
        self._pairs: dict[int, tuple[torch.Tensor, Pair]] = {}  # by the id of what stands for each
        self._copies: list[tuple[list[torch.Tensor], list[int]]] = []  # where PyTorch gives a view, with the writes

    def as_results(self, results: object) -> object:
        """Each complex one gets a last axis for its two parts, as the dynamo exporter gives it."""
        if any([each._version for each in tensors] != writes for tensors, writes in self._copies):
            raise UnsupportedError(
                "The model cannot be traced: it writes to a complex tensor and to its view_as_real or conj, which "
                "become copies. Write to a clone, or use dynamo=True."
            )
        if not any(each.item.is_complex() for each in structure.tensors_in(results)):
            return results
        return structure.with_outer_leaves(results, self._as_result)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not self._tracer.is_tracing:
            return func(*args, **kwargs)
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        with aten.without_function_modes():
            given = [each.item for each in structure.outer_leaves((list(args), kwargs))]
            is_complex = name in rules.MAKE_COMPLEX or any(map(_is_complex, given))
        if not is_complex or name in rules.OF_THE_EXAMPLE:
            return func(*args, **kwargs)
        args, kwargs = structure.with_outer_leaves((list(args), kwargs), self._as_pair)
        try:
            made = self._call(func, name, args, kwargs)
        except (NotImplementedError, TypeError, AttributeError) as error:  # a call in a form that no rule takes
            raise UnsupportedError(
                f"{name} in {_where()} cannot be exported: a trace cannot make this call on complex "
                "numbers. Work on the real and imaginary parts, or use dynamo=True."
            ) from error
        if type(made) is tuple:
            return tuple(map(self._standing_for, made))
        return self._standing_for(made)

    def _call(self, func: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """A torch function on pairs, by its rule. Raises NotImplementedError if it has none."""
        if name in rules.BY_PARTS and args and isinstance(args[0], Pair) and "dtype" not in kwargs:
            return rules.by_parts(func, *args, **kwargs)
        if name in rules.FACTORIES:
            is_made_real = kwargs.get("dtype") is not None and not kwargs["dtype"].is_complex
            real_kwargs = {key: rules.in_real_terms(each) for key, each in kwargs.items()}
            real = func(*map(rules.in_real_terms, args), **real_kwargs)
            if is_made_real:
                return real
            return as_pair(real)
        if name in rules.OF_THE_REAL_PART:
            return func(args[0].real, *args[1:], **kwargs)
        if name in rules.RULES:
            made = rules.RULES[name](*args, **kwargs)
            if name in ("view_as_real", "conj"):
                self._note_a_copy(args[0], made)
            return made
        if name.removesuffix("_") not in rules.RULES:
            raise NotImplementedError
        written = args[0]
        made = rules.RULES[name.removesuffix("_")](*args, **kwargs)
        return Pair(written.real.copy_(made.real), written.imag.copy_(made.imag))

    def _note_a_copy(self, source: Pair, copy: Pair | torch.Tensor) -> None:
        copies = [copy.real, copy.imag] if isinstance(copy, Pair) else [copy]
        tensors = [source.real, source.imag, *copies]
        writable = [each for each in tensors if not each.is_inference()]
        self._copies.append((writable, [each._version for each in writable]))

    def _as_pair(self, leaf: Leaf) -> object:
        z = leaf.item
        with aten.without_function_modes():
            if not isinstance(z, torch.Tensor) or not z.is_complex():
                return z
            if id(z) not in self._pairs:
                self._pairs[id(z)] = z, self._as_constants(z)
        return self._pairs[id(z)][1]

    def _as_constants(self, z: torch.Tensor) -> Pair:
        """Split a complex tensor that the model holds. One that changes with the input is refused."""
        if self._tracer.changes(z):
            raise UnsupportedError(
                f"The model cannot be traced: in {_where() or 'its results'} it has a complex tensor that is an input, "
                "or comes from a function that a trace cannot split. Pass in the two parts, or use dynamo=True."
            )
        with self._not_tracing():
            stored = z.detach().resolve_conj()
            return Pair(stored.real.clone(), stored.imag.clone())

    def _as_result(self, leaf: Leaf) -> object:
        item = self._as_pair(leaf)
        if not isinstance(item, Pair):
            return item
        return torch.stack([item.real, item.imag], -1)

    def _standing_for(self, made: object) -> object:
        if not isinstance(made, Pair):
            return made
        with self._not_tracing(), aten.without_function_modes():
            z = torch.complex(made.real.detach(), made.imag.detach())
        self._pairs[id(z)] = z, made
        return z


def _where() -> str:
    return describe(
        "", ((frame.f_code.co_filename, str(line)) for frame, line in traceback.walk_stack(sys._getframe()))
    )


def _is_complex(item: object) -> bool:
    if isinstance(item, torch.Tensor):
        return item.is_complex()
    return type(item) is complex or (isinstance(item, torch.dtype) and item.is_complex)
