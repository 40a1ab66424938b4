"""Running the model without leaving a trace on it or on the process."""

from __future__ import annotations

import contextlib
import copy
import pickle
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from onnxscript_ops._interface import default_generators, where_operators_fail

from .calls import Call, leaves


class Eager:
    def __init__(self, model: Any) -> None:
        self.model = model.module() if hasattr(model, "graph_signature") else model  # an ExportedProgram
        self._modules = list(self.model.modules()) if isinstance(self.model, torch.nn.Module) else []
        self._buffers: list[tuple[torch.nn.Module, str, torch.Tensor, torch.Tensor]] = []

    def _generators(self) -> list[torch.Generator]:
        own = [each for module in self._modules for each in vars(module).values() if isinstance(each, torch.Generator)]
        return [*default_generators(), *own]

    @contextlib.contextmanager
    def isolated(self) -> Iterator[None]:
        self._buffers = [
            (module, name, buffer, buffer.detach().clone())
            for module in self._modules
            for name, buffer in module.named_buffers(recurse=False)
        ]
        modes = [(module, module.training) for module in self._modules]
        with contextlib.ExitStack() as undo:
            undo.callback(random.setstate, random.getstate())
            undo.callback(np.random.set_state, np.random.get_state())
            for generator in self._generators():
                undo.callback(generator.set_state, generator.get_state())
            for module, mode in modes:
                undo.callback(setattr, module, "training", mode)
            undo.enter_context(where_operators_fail())
            yield

    def run(self, call: Call, *modes: contextlib.AbstractContextManager[Any]) -> list[torch.Tensor]:
        """The flattened outputs. Every run starts from the same buffers and arguments."""
        tensors = (each for _, each in leaves("", (call.args, call.kwargs)) if isinstance(each, torch.Tensor))
        copies: dict[int, Any] = {id(tensor): tensor.detach().clone() for tensor in tensors}
        args, kwargs = copy.deepcopy((call.args, call.kwargs), copies)
        with torch.no_grad():
            try:
                with contextlib.ExitStack() as stack:
                    for mode in modes:
                        stack.enter_context(mode)
                    result = self.model(*args, **kwargs)
                return [comparable(each) for _, each in leaves("", result)]
            finally:
                for module, name, buffer, saved in self._buffers:
                    if getattr(module, name) is not buffer:
                        setattr(module, name, buffer)
                    if not torch.equal(buffer, saved):
                        buffer.copy_(saved)

    def run_and_watch(self, call: Call) -> tuple[list[torch.Tensor], bool]:
        """The outputs, and whether the model drew random numbers."""
        before = self._random_state()
        outputs = self.run(call)
        # A generator that we cannot see shows in the outputs.
        return outputs, self._random_state() != before or not are_equal(outputs, self.run(call))

    def _random_state(self) -> bytes:
        torch_states = [generator.get_state().numpy().tobytes() for generator in self._generators()]
        return pickle.dumps((torch_states, random.getstate(), np.random.get_state()))


def are_equal(first: list[torch.Tensor], second: list[torch.Tensor]) -> bool:
    return all(a.shape == b.shape and torch.allclose(a, b, 0, 0, equal_nan=True) for a, b in zip(first, second))


def comparable(output: Any) -> torch.Tensor:
    tensor = torch.as_tensor(output).detach().to("cpu", copy=True)
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
