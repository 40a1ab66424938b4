"""Running a model so that its graph computes with the entries of its sparse tensors.

The model still gets a sparse tensor from each call, but the graph does not read that one. If it did, the exporter
would fail.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import torch

from .._core import aten
from .._core.calls import NO_RULE, name_of
from .._core.errors import UnsupportedError
from .._core.locations import users_line
from .._objects import structure
from .._objects.structure import Leaf
from . import entries, rules
from .entries import Entries


class Capturing(Protocol):
    """Each exporter has its own."""

    def is_at_work(self) -> bool:
        """False in the eager calls that an export makes too."""

    def apart(self) -> AbstractContextManager[object]:
        """Within which calls are eager, and stay out of the graph."""

    def stand_in_for(self, made: Entries) -> torch.Tensor:
        """A new sparse tensor."""

    def admit(self, stored: torch.Tensor) -> None:
        """Prepare for the model to pass on a sparse tensor that it holds."""


def is_sparse(item: object) -> bool:
    if not isinstance(item, torch.Tensor):
        return False
    with aten.without_function_modes():
        return item.layout in (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)


def is_on_sparse_tensors(function: object, args: Sequence[object], kwargs: Mapping[str, object]) -> bool:
    given = structure.outer_leaves((list(args), kwargs))
    return name_of(function) in rules.MAKE_SPARSE or any(is_sparse(each.item) for each in given)


class AsEntries(torch.overrides.TorchFunctionMode):
    """For one call of the model. `stored` are the sparse tensors that it holds."""

    def __init__(self, stored: Sequence[torch.Tensor], capturing: Capturing) -> None:
        super().__init__()
        self._stored = {id(each) for each in stored}
        self._capturing = capturing
        self._entries: dict[int, tuple[torch.Tensor, Entries]] = {}  # by the id of what stands for each
        self._constants: list[torch.Tensor] = []

    def check_results(self, results: object) -> None:
        with aten.without_function_modes():
            has_written = any(each._version for each in self._constants)
            has_sparse_results = any(is_sparse(each.item) for each in structure.tensors_in(results))
        if has_written:
            raise UnsupportedError(
                "The model cannot be exported: it writes to the entries of a sparse tensor that it holds, and a file "
                "keeps nothing between runs. Write to a clone."
            )
        if has_sparse_results:
            raise UnsupportedError(
                "The model cannot be exported: a file's results cannot be sparse. Return to_dense(), or the indices() "
                "and values()."
            )

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not self._capturing.is_at_work() or not is_on_sparse_tensors(func, args, kwargs):
            return func(*args, **kwargs)
        own_args, own_kwargs = structure.with_outer_leaves((list(args), kwargs), self._as_entries)
        try:
            made = _by_its_rule(func, own_args, own_kwargs)
        except NO_RULE as error:
            raise UnsupportedError(
                f"{name_of(func)} in {users_line()} cannot be exported: a file cannot make this call on a sparse "
                "tensor. Call it on to_dense(), or on the indices() and values() after coalesce()."
            ) from error
        if not isinstance(made, Entries):
            return made
        with aten.without_function_modes():
            stand_in = self._capturing.stand_in_for(made)
        self._entries[id(stand_in)] = stand_in, made
        return stand_in

    def _as_entries(self, leaf: Leaf) -> object:
        sparse = leaf.item
        if not isinstance(sparse, torch.Tensor) or not is_sparse(sparse):
            return sparse
        if id(sparse) not in self._entries:
            self._entries[id(sparse)] = sparse, self._of_a_stored_tensor(sparse)
        return self._entries[id(sparse)][1]

    def _of_a_stored_tensor(self, sparse: torch.Tensor) -> Entries:
        """Its indices and values become two constants."""
        if id(sparse) not in self._stored:
            raise UnsupportedError(
                f"The model cannot be exported: in {users_line()} it has a sparse tensor that it neither holds nor has "
                "made with sparse_coo_tensor or to_sparse. If that is an input, pass it dense, or pass its indices and "
                "values and call torch.sparse_coo_tensor in forward."
            )
        with self._capturing.apart(), aten.without_function_modes(), torch.inference_mode(False):
            listed = sparse.detach().to_sparse_coo()
            indices = listed._indices().clone()
            values = listed._values().clone()
            self._constants += [indices, values]
            size = tuple(listed.shape)
            return Entries(indices, values, size, listed.sparse_dim(), listed.is_coalesced(), True, sparse.layout)


def _by_its_rule(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> object:
    """A torch function on entries. Raises one of `NO_RULE` if it has none."""
    name = name_of(function)
    layouts = {each.layout for each in (*args, *kwargs.values()) if isinstance(each, Entries)}
    if layouts - {torch.sparse_coo} and name not in rules.FOR_ANY_LAYOUT:
        raise NotImplementedError
    if name in rules.RULES:
        return rules.RULES[name](*args, **kwargs)
    first, *others = args
    others = [each.values if isinstance(each, Entries) else each for each in others]
    if name in rules.OF_THE_VALUES:
        return function(first.values)
    if name in rules.KEEP_ZERO:
        distinct = entries.coalesced(first)
        values = function(distinct.values, *others, **kwargs)
        return dataclasses.replace(distinct, values=values, is_in_eagers_order=first.is_coalesced)
    if name not in rules.CONVERSIONS:
        raise NotImplementedError
    if isinstance(first, torch.Tensor):  # as in `x.type_as(sparse)`
        return function(first, *others, **kwargs)
    values = function(first.values, *others, **kwargs)
    return dataclasses.replace(first, indices=first.indices.to(values.device), values=values)
