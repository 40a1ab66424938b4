"""Telling whether a model seeds itself. Under the file's noise that would not show, since no generator is asked."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch

from onnxscript_ops._interface import aten, default_generators

from .calls import Call
from .eager import Eager


def seeds_itself(eager: Eager, call: Call) -> bool:
    """Whether two calls in a row draw from a generator in the same state. Takes two eager runs."""
    runs = []
    for _ in range(2):
        states = _StatesAfterDraws()
        before = _states(default_generators())
        eager.run(call, states)
        after = _states(default_generators())
        # A script's calls are not seen, but the state in which it leaves the generator is.
        runs.append((states.seen, before, after))
    (first_seen, start, middle), (second_seen, _, end) = runs
    return bool(first_seen & second_seen) or (not first_seen and start != middle == end)


def _states(generators: Sequence[torch.Generator]) -> list[bytes]:
    return [generator.get_state().numpy().tobytes() for generator in generators]


class _StatesAfterDraws(torch.overrides.TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.seen: set[bytes] = set()
        self._can_be_compiled = aten.torch_version() >= (2, 3)

    def __torch_function__(
        self, func: Callable[..., object], types: object, args: tuple = (), kwargs: dict[str, object] | None = None
    ) -> object:
        kwargs = kwargs or {}
        # torch.cond compiles itself, and this method with it. Its draws then go unseen, as a script's do.
        if self._can_be_compiled and torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs)
        given = [each for each in (*args, *kwargs.values()) if isinstance(each, torch.Generator)]
        generators = given or default_generators()
        before = _states(generators)
        result = func(*args, **kwargs)
        self.seen.update(set(_states(generators)) - set(before))
        return result
