"""Running the model without leaving a trace on it or on the process."""

from __future__ import annotations

import contextlib
import pickle
import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from onnxscript_ops._interface import Step, default_generators, is_an_output, structure, where_operators_fail

from .calls import Call, tensors_in


class Eager:
    def __init__(self, model: Any) -> None:
        self.model = model.module() if hasattr(model, "graph_signature") else model  # an ExportedProgram
        self._modules = list(self.model.modules()) if isinstance(self.model, torch.nn.Module) else []
        self.input_names: Sequence[str] = ()  # of the file
        self._buffers: list[tuple[torch.nn.Module, str, torch.Tensor, torch.Tensor]] = []

    def _generators(self) -> list[torch.Generator]:
        own = [each for module in self._modules for each in vars(module).values() if isinstance(each, torch.Generator)]
        return [*default_generators(), *own]

    @contextlib.contextmanager
    def isolated(self, calls: Sequence[Call] = ()) -> Iterator[None]:
        self._buffers = [
            (module, name, buffer, buffer.detach().clone())
            for module in self._modules
            for name, buffer in module.named_buffers(recurse=False)
        ]
        modes = [(module, module.training) for module in self._modules]
        with contextlib.ExitStack() as undo:
            undo.callback(random.setstate, random.getstate())
            undo.callback(np.random.set_state, np.random.get_state())
            for generator in (*self._generators(), *(each for call in calls for each in call.generators())):
                undo.callback(generator.set_state, generator.get_state())
            for module, mode in modes:
                undo.callback(setattr, module, "training", mode)
            undo.enter_context(where_operators_fail())
            yield

    def _in_the_file(self, outputs: Sequence[structure.Leaf]) -> list[structure.Leaf]:
        """A number in an object comes out only if the file takes it too, and then last."""
        numbers = [each for each in outputs if not is_an_output(each)]
        counters = [each for each in numbers if each._replace(path=each.path[1:]).name in self.input_names]
        return [*filter(is_an_output, outputs), *counters]

    def run(self, call: Call, *modes: contextlib.AbstractContextManager[Any]) -> list[torch.Tensor]:
        """The flattened outputs. Every run starts from the same buffers and arguments."""
        call = call.with_tensors({id(each): each.detach().clone() for each in tensors_in(call.named)})
        step = Step(call.named)
        with torch.no_grad():
            try:
                with contextlib.ExitStack() as stack:
                    for mode in modes:
                        stack.enter_context(mode)
                    result = self.model(*call.args, **call.kwargs)
                return [comparable(each.item) for each in self._in_the_file(step.outputs(result))]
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
