"""`squeeze` on a dynamic axis, which torch.export takes never to be 1. As a question, it is right at every size."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch

from ..._core import aten
from ..._core.aten import torch_version
from ..._core.calls import Arguments
from ..._core.settings import Settings
from .. import private_torch
from .habits import Habits

SQUEEZES = (torch.squeeze, torch.Tensor.squeeze)


class RankIsUsed(BaseException):
    """The model works on the result of a `squeeze()` that was not asked about, so the run must begin again."""


def listed_axes(arguments: Arguments) -> list[int]:
    """From the last."""
    rank = arguments["input"].dim()
    dim = arguments.get("dim")
    listed: Sequence[object]
    if dim is None:
        listed = range(rank)
    elif isinstance(dim, (list, tuple)):
        listed = dim
    else:
        listed = [dim]
    return sorted({axis % rank for axis in listed if isinstance(axis, int) and -rank <= axis < rank}, reverse=True)


class Squeezes:
    """Those of one run."""

    def __init__(self, ask: Callable[[object], bool], habits: Habits, settings: Settings) -> None:
        self._ask = ask
        self._habits = habits
        # Older versions cannot capture a dynamic axis at 1, and the target runtimes take no If with two ranks.
        self._can_branch = torch_version() >= (2, 9) and settings.runtime is None
        self._unasked: dict[int, object] = {}  # their results, by their ids

    def call(self, arguments: Arguments | None, as_called: Callable[[], object]) -> object:
        """Squeeze, asking of each dynamic axis whether it is 1 where that decides the rank."""
        if arguments and self._can_branch:
            dynamic = _open_axes(arguments)
        else:
            dynamic = []
        if not arguments or not dynamic:
            return as_called()
        if "dim" not in arguments and not self._habits.uses_squeezed_ranks:
            result = as_called()  # which is right at every size if the model only returns it
            self._unasked[id(result)] = result
            return result
        x = arguments["input"]
        ones = [axis for axis in listed_axes(arguments) if self._ask(x.shape[axis] == 1)]
        if "dim" not in arguments and set(dynamic).isdisjoint(ones):
            return as_called()
        for axis in ones:
            if axis in dynamic:
                x = x.select(axis, 0)
            else:
                x = x.squeeze(axis)
        if ones:
            return x
        return torch.ops.aten.alias(x)

    def before_call(self, args: Sequence[object], kwargs: dict[str, object]) -> None:
        if self._unasked and any(id(each) in self._unasked for each in private_torch.flat_arguments(args, kwargs)):
            raise RankIsUsed

    def forget(self) -> None:
        self._unasked.clear()


def _open_axes(arguments: Arguments) -> list[int]:
    """Without axes, a `squeeze` of sizes that come from the data is left to ONNX's Squeeze."""
    sizes = {axis: arguments["input"].shape[axis] for axis in listed_axes(arguments)}
    dynamic = [axis for axis, size in sizes.items() if aten.is_symbolic(size)]
    if "dim" not in arguments and any(aten.is_from_the_data(sizes[axis]) for axis in dynamic):
        return []
    return dynamic
