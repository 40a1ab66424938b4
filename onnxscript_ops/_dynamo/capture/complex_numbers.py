"""Splitting complex tensors under torch.export, since the exporter translates few operators on them.

Those that it does, such as the Fourier transforms, are given a complex tensor again.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import torch

from ..._complex.pair import Pair
from ..._complex.splitter import Splitter, is_on_complex_numbers
from ..._complex.transforms import TRANSFORMS
from ..._core import aten
from ..._core.calls import NO_RULE, name_of
from ..._core.errors import UnsupportedError
from ..._core.patching import Patches
from ..._core.writes import written_tensors
from ..._formulas.private_torch import shares_memory
from ..._objects import structure
from ..._objects.structure import Leaf
from .. import private_torch
from .open_graph import OpenGraph


class Watched(Protocol):
    graph: OpenGraph

    @property
    def is_watching(self) -> bool: ...


class ExportedParts(Splitter):
    def __init__(self, watched: Watched) -> None:
        super().__init__()
        self._watched = watched
        self._stand_ins: list[torch.Tensor] = []

    def apply(self, model: torch.nn.Module, patches: Patches) -> None:
        patches.hook(private_torch.CAPTURED_CALL, self._call)
        patches.on_undo(model.register_forward_hook(self._leave).remove)

    def _call(
        self, original: Callable[..., Any], mode: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not self._is_the_models(args) or not is_on_complex_numbers(function, args, kwargs):
            return original(mode, function, types, args, kwargs)

        def call(own_args: Sequence[object], own_kwargs: Mapping[str, object]) -> object:
            return original(mode, function, types, tuple(own_args), own_kwargs)

        name = name_of(function)
        if name not in TRANSFORMS:
            split_args, split_kwargs = structure.with_outer_leaves((list(args), kwargs), self._as_pair)
            try:
                with private_torch.capturing_calls_again():
                    return self._for_the_model(self._by_its_rule(function, split_args, split_kwargs))
            except NO_RULE:
                pass
        if written_tensors(name, args, kwargs):
            raise UnsupportedError(f"{name} writes to a complex tensor")
        return self._on_whole_tensors(call, args, kwargs)

    def _is_the_models(self, args: Sequence[object]) -> bool:
        """torch.export makes calls of its own, on copies that are in no graph."""
        if not self._watched.is_watching:
            return False
        stand_ins = filter(private_torch.is_stand_in, args[:1])
        return all(private_torch.node_of(self._watched.graph.tracer, each) for each in stand_ins)

    def _on_whole_tensors(
        self, call: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
    ) -> object:
        whole_args, whole_kwargs = structure.with_outer_leaves((list(args), kwargs), self._whole)
        made = call(whole_args, whole_kwargs)
        given = [each.item for each in structure.tensors_in((whole_args, whole_kwargs))]
        for result in aten.as_list(made):
            if not isinstance(result, torch.Tensor):
                continue
            if result.is_complex():
                self._pairs[id(result)] = result, _parts_of(result)
            if any(shares_memory(result, each) for each in given):
                sharing = structure.tensors_in((result, list(args), kwargs))
                self._note_copies(*(self._as_pair(each) for each in sharing))  # type: ignore[arg-type]
        return made

    def _leave(self, _: object, args: object, results: object) -> object:
        tracer = self._watched.graph.tracer
        is_read_unseen = any(private_torch.node_of(tracer, each).users for each in self._stand_ins)
        if is_read_unseen or self._has_written_to_a_copy:
            raise UnsupportedError("a write to a complex tensor may be lost")
        with aten.without_function_modes():
            return structure.with_outer_leaves(results, self._whole)

    def _whole(self, leaf: Leaf) -> object:
        """With the values that its parts have now."""
        if id(leaf.item) not in self._pairs:
            return leaf.item
        _, pair = self._pairs[id(leaf.item)]
        return torch.view_as_complex(torch.stack([pair.real, pair.imag], -1))

    def _split(self, z: torch.Tensor) -> Pair:
        """An input, or one that the model holds."""
        pair = _parts_of(z)
        self._note_copies(z, pair)
        return pair

    def _new_stand_in(self, pair: Pair) -> torch.Tensor:
        z = torch.complex(pair.real, pair.imag)
        self._stand_ins.append(z)
        return z


def _parts_of(z: torch.Tensor) -> Pair:
    both = torch.view_as_real(z.resolve_conj())
    return Pair(both.select(-1, 0).clone(), both.select(-1, 1).clone())
