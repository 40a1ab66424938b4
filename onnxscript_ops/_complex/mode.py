"""Splitting complex tensors in a trace, which can hold none."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

import torch

from .._core.calls import NO_RULE, name_of
from .._core.errors import UnsupportedError
from .._core.locations import describe
from .._objects import structure
from .._objects.structure import Leaf
from .pair import Pair
from .splitter import Splitter, is_on_complex_numbers


class Tracer(Protocol):
    @property
    def is_tracing(self) -> bool:
        """Whether the model is running, and its calls go into a graph."""

    def changes(self, tensor: torch.Tensor) -> bool: ...


class RealParts(Splitter, torch.overrides.TorchFunctionMode):
    def __init__(self, tracer: Tracer, not_tracing: Callable[[], AbstractContextManager[object]]) -> None:
        super().__init__()
        self._tracer = tracer
        self._not_tracing = not_tracing

    def as_results(self, results: object) -> object:
        """Each complex one gets a last axis for its two parts, as the dynamo exporter gives it."""
        if self._has_written_to_a_copy:
            raise UnsupportedError(
                "The model cannot be traced: it writes to a complex tensor and to its view_as_real or conj, which "
                "become copies. Write to a clone, or use dynamo=True."
            )
        if not any(each.item.is_complex() for each in structure.tensors_in(results)):
            return results
        return structure.with_outer_leaves(results, self._as_result)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not self._tracer.is_tracing or not is_on_complex_numbers(func, args, kwargs):
            return func(*args, **kwargs)
        args, kwargs = structure.with_outer_leaves((list(args), kwargs), self._as_pair)
        try:
            made = self._by_its_rule(func, args, kwargs)
        except NO_RULE as error:
            raise UnsupportedError(
                f"{name_of(func)} in {_where()} cannot be exported: a trace cannot make this call on complex "
                "numbers. Work on the real and imaginary parts, or use dynamo=True."
            ) from error
        return self._for_the_model(made)

    def _split(self, z: torch.Tensor) -> Pair:
        """One that the model holds becomes two constants. One that changes with the input is refused."""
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

    def _new_stand_in(self, pair: Pair) -> torch.Tensor:
        with self._not_tracing():
            return torch.complex(pair.real.detach(), pair.imag.detach())


def _where() -> str:
    return describe(
        "", ((frame.f_code.co_filename, str(line)) for frame, line in traceback.walk_stack(sys._getframe()))
    )
