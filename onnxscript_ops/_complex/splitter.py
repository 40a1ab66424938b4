"""Running a model so that its graph computes with real tensors.

The model still gets a complex tensor from each call, but the graph does not read that one. It stands for a pair.
"""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .._core import aten
from .._core.calls import name_of
from .._objects import structure
from .._objects.structure import Leaf
from . import rules
from .pair import Pair, as_pair


def is_on_complex_numbers(function: object, args: Sequence[object], kwargs: Mapping[str, object]) -> bool:
    name = name_of(function)
    if name in rules.OF_THE_EXAMPLE:
        return False
    with aten.without_function_modes():
        given = [each.item for each in structure.outer_leaves((list(args), kwargs))]
        return name in rules.MAKE_COMPLEX or any(map(_is_complex, given))


def _is_complex(item: object) -> bool:
    if isinstance(item, torch.Tensor):
        return item.is_complex()
    return type(item) is complex or (isinstance(item, torch.dtype) and item.is_complex)


class Splitter(abc.ABC):
    """Each exporter has its own."""

    def __init__(self) -> None:
        super().__init__()
        self._pairs: dict[int, tuple[torch.Tensor, Pair]] = {}  # by the id of what stands for each
        self._copies: list[tuple[list[torch.Tensor], list[int]]] = []  # where PyTorch gives a view, with the writes

    @abc.abstractmethod
    def _split(self, z: torch.Tensor) -> Pair:
        """A complex tensor that no rule has made."""

    @abc.abstractmethod
    def _new_stand_in(self, pair: Pair) -> torch.Tensor: ...

    @property
    def _has_written_to_a_copy(self) -> bool:
        return any([each._version for each in tensors] != writes for tensors, writes in self._copies)

    def _by_its_rule(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """A torch function on pairs. Raises one of `NO_RULE` if it has none."""
        name = name_of(function)
        if name in rules.BY_PARTS and args and isinstance(args[0], Pair) and "dtype" not in kwargs:
            return rules.by_parts(function, *args, **kwargs)
        if name in rules.FACTORIES:
            is_made_real = kwargs.get("dtype") is not None and not kwargs["dtype"].is_complex
            real_kwargs = {key: rules.in_real_terms(each) for key, each in kwargs.items()}
            real = function(*map(rules.in_real_terms, args), **real_kwargs)
            if is_made_real:
                return real
            return as_pair(real)
        if name in rules.OF_THE_REAL_PART:
            return function(args[0].real, *args[1:], **kwargs)
        if name in rules.RULES:
            made = rules.RULES[name](*args, **kwargs)
            if name in rules.GIVE_COPIES:
                self._note_copies(args[0], made)
            return made
        if name.removesuffix("_") not in rules.RULES:
            raise NotImplementedError
        written = args[0]
        made = rules.RULES[name.removesuffix("_")](*args, **kwargs)
        return Pair(written.real.copy_(made.real), written.imag.copy_(made.imag))

    def _note_copies(self, *sharing: Pair | torch.Tensor) -> None:
        """These share their memory in PyTorch, and not here."""
        tensors: list[torch.Tensor] = []
        for each in sharing:
            tensors += [each.real, each.imag] if isinstance(each, Pair) else [each]
        writable = [each for each in tensors if not each.is_inference()]
        self._copies.append((writable, [each._version for each in writable]))

    def _as_pair(self, leaf: Leaf) -> object:
        z = leaf.item
        with aten.without_function_modes():
            if not isinstance(z, torch.Tensor) or not z.is_complex():
                return z
            if id(z) not in self._pairs:
                self._pairs[id(z)] = z, self._split(z)
        return self._pairs[id(z)][1]

    def _for_the_model(self, made: object) -> object:
        if type(made) is tuple:
            return tuple(map(self._for_the_model, made))
        if not isinstance(made, Pair):
            return made
        with aten.without_function_modes():
            z = self._new_stand_in(made)
        self._pairs[id(z)] = z, made
        return z
