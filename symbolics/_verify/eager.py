"""Running the model without leaving a trace on it or on the process."""

from __future__ import annotations

import contextlib
import pickle
import random
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from onnxscript_ops._interface import (
    Step,
    default_generators,
    is_an_output,
    sparing_the_gpu,
    structure,
    where_operators_fail,
)

from .calls import Call

Outputs = list[torch.Tensor]
Mode = contextlib.AbstractContextManager[object]


class _Buffer(NamedTuple):
    owner: torch.nn.Module
    name: str
    tensor: torch.Tensor
    saved: torch.Tensor

    def restore(self) -> None:
        if getattr(self.owner, self.name) is not self.tensor:
            setattr(self.owner, self.name, self.tensor)
        if self.tensor.layout != torch.strided or not torch.equal(self.tensor, self.saved):
            self.tensor.copy_(self.saved)


class Eager:
    """`input_names` are the file's."""

    def __init__(self, model: object, input_names: Sequence[str]) -> None:
        is_a_program = hasattr(model, "graph_signature")
        self.model: Callable[..., object] = model.module() if is_a_program else model  # type: ignore[attr-defined, assignment]
        self.counters: list[structure.Path] = []  # the numbers in the arguments that the last run has changed
        if isinstance(self.model, torch.nn.Module):
            self._modules = list(self.model.modules())
        else:
            self._modules = []
        self._input_names = input_names
        self._buffers: list[_Buffer] = []

    def parameters(self) -> list[torch.Tensor]:
        if not self._modules:
            return []
        return list(self._modules[0].parameters())

    def generators(self) -> list[torch.Generator]:
        own = [each for module in self._modules for each in vars(module).values() if isinstance(each, torch.Generator)]
        return [*default_generators(), *own]

    @contextlib.contextmanager
    def isolated(self, calls: Sequence[Call]) -> Iterator[None]:
        """A block that leaves the model's modes and the random generators as they were."""
        self._buffers = [
            _Buffer(module, name, buffer, buffer.detach().clone())
            for module in self._modules
            for name, buffer in module.named_buffers(recurse=False)
        ]
        with contextlib.ExitStack() as undo:
            undo.enter_context(self._keeping_the_generators(calls))
            for module in self._modules:
                undo.callback(setattr, module, "training", module.training)
            undo.enter_context(where_operators_fail())
            undo.enter_context(sparing_the_gpu())
            yield

    @contextlib.contextmanager
    def _keeping_the_generators(self, calls: Sequence[Call]) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            undo.callback(random.setstate, random.getstate())
            undo.callback(np.random.set_state, np.random.get_state())
            for generator in (*self.generators(), *(each for call in calls for each in call.generators())):
                undo.callback(generator.set_state, generator.get_state())
            yield

    def run(self, call: Call, *modes: Mode) -> Outputs:
        """The flattened outputs. Every run starts from the same buffers and arguments."""
        with torch.no_grad(), contextlib.ExitStack() as undo:
            for buffer in self._buffers:
                undo.callback(buffer.restore)
            arguments = undo.enter_context(call.lent())
            step = Step(arguments)
            args, kwargs = call.split(arguments)
            with contextlib.ExitStack() as entered:
                for mode in modes:
                    entered.enter_context(mode)
                result = self.model(*args, **kwargs)
            self.counters = [change.path for change in step.changes(result) if type(change.before) is int]
            return [comparable(leaf.item) for leaf in self._in_the_file(step.outputs(result))]

    def _in_the_file(self, outputs: Sequence[structure.Leaf]) -> list[structure.Leaf]:
        """A number in an object comes out only if the file takes it too, and then last."""
        numbers = [leaf for leaf in outputs if not is_an_output(leaf)]
        counters = [leaf for leaf in numbers if structure.name_of(leaf.path[1:]) in self._input_names]
        return [*filter(is_an_output, outputs), *counters]

    def accepts(self, call: Call) -> bool:
        try:
            self.run(call)
        except Exception:
            return False
        return True

    def run_and_watch(self, call: Call) -> tuple[Outputs, bool]:
        """The outputs, and whether the model drew random numbers."""
        before = self._random_state()
        outputs = self.run(call)
        # A generator that we cannot see shows in the outputs.
        return outputs, self._random_state() != before or not are_equal(outputs, self.run(call))

    def _random_state(self) -> bytes:
        torch_states = [generator.get_state().numpy().tobytes() for generator in self.generators()]
        return pickle.dumps((torch_states, random.getstate(), np.random.get_state()))

    def is_moved_by(self, call: Call, leaf: structure.Leaf) -> bool | None:
        """Whether other values in that argument give another result. None if that cannot be told."""
        changed = call.with_values({leaf.path: _other_values(leaf.item)})
        results = []
        for each in (call, call, changed):
            with self._keeping_the_generators([call]), contextlib.suppress(Exception):
                results.append(self.run(each))
        if len(results) < 3 or not are_equal(results[0], results[1]):
            return None
        return not are_equal(results[0], results[2])


def _other_values(given: object) -> object:
    """Near enough to the given ones that indices and probabilities stay valid."""
    if isinstance(given, (list, tuple)):
        return type(given)(map(_other_values, given))
    tensor = torch.as_tensor(given)
    if tensor.dtype == torch.bool:
        other = ~tensor
    elif tensor.is_floating_point() or tensor.is_complex():
        other = tensor * 0.7 + 0.11
    else:
        other = torch.where(tensor > 0, tensor - 1, tensor + 1)
    if isinstance(given, torch.Tensor):
        return other
    return other.item()


def are_equal(first: Outputs, second: Outputs) -> bool:
    if [(each.shape, each.dtype) for each in first] != [(each.shape, each.dtype) for each in second]:
        return False
    return all(torch.allclose(a, b, rtol=0, atol=0, equal_nan=True) for a, b in zip(first, second))


def comparable(output: object) -> torch.Tensor:
    tensor = torch.as_tensor(output).detach().to("cpu", copy=True)
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if not tensor.is_complex():
        return tensor
    return torch.view_as_real(tensor.resolve_conj())
