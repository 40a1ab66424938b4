"""Letting torch.export record a backward pass that the model makes inside `forward`.

It records an operator such as `linear` whole, while autograd saves the tensors inside it. And autograd hands a saved
result back as a new tensor on the same memory. Neither would have a node in the graph.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch

from ..._objects import structure
from .. import private_torch


class Differentiates(BaseException):
    """The capture must start again, and keep what a backward pass needs."""


class Gradients:
    def __init__(self) -> None:
        # By where each result lies: its entry in the tracer, and its storage, so that no other takes that place.
        self._results: dict[Hashable, tuple[object, object]] = {}

    def record(
        self, as_usual: Callable[[], Any], mode: Any, overload: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        """Record a call, and keep its tensors known to the tracer when autograd hands them back in other objects."""
        tensors = [each.item for each in structure.tensors_in((list(args), dict(kwargs)))]
        for tensor in (each for each in tensors if private_torch.node_of(mode.tracer, each) is None):
            entry = self._entry_for(tensor, mode.tracer)
            if entry:
                private_torch.entries_of(mode.tracer)[tensor] = entry
        is_differentiated = torch.is_grad_enabled() and any(each.requires_grad for each in tensors)
        if is_differentiated and private_torch.is_composite(overload):
            with mode:
                return overload.decompose(*args, **kwargs)
        made = as_usual()
        for tensor in (each.item for each in structure.tensors_in(made)):
            entry = private_torch.entries_of(mode.tracer).get(tensor)
            if entry:
                self._results[private_torch.place_in_memory(tensor)] = (
                    entry,
                    private_torch.without_transforms(tensor).untyped_storage(),
                )
        return made

    def _entry_for(self, tensor: torch.Tensor, tracer: torch.fx.Tracer) -> object:
        """For one that has no node: that of the tensor which `torch.func.grad` has wrapped, or of its twin."""
        inner = tensor
        while private_torch.is_wrapped_for_grad(inner):
            inner = private_torch.unwrapped(inner)
            entry = private_torch.entries_of(tracer).get(inner)
            if entry:
                return entry
        entry, _ = self._results.get(private_torch.place_in_memory(tensor), (None, None))
        return entry
