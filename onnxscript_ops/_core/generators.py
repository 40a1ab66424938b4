"""torch's own random generators."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence

import torch


def default_generators() -> list[torch.Generator]:
    on_gpus = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
    return [torch.default_generator, *on_gpus]


class RandomState:
    """Where they stand now."""

    def __init__(self) -> None:
        self._states = {each: each.get_state() for each in default_generators()}

    def has_moved(self) -> bool:
        return not all(torch.equal(each.get_state(), state) for each, state in self._states.items())

    def restore(self) -> None:
        for generator, state in self._states.items():
            generator.set_state(state)


@contextlib.contextmanager
def keeping_the_random_state() -> Iterator[None]:
    before = RandomState()
    try:
        yield
    finally:
        before.restore()


def without_generator(kwargs: Mapping[str, object], generators: Sequence[object]) -> dict[str, object]:
    """The keywords of a torch call, less its generator if that is one of these."""
    is_one = any(kwargs.get("generator") is each for each in generators)
    return {name: each for name, each in kwargs.items() if name != "generator" or not is_one}
