"""The running statistics that a norm updates in training. Its schema does not declare that write."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F

from . import calls

_OF_THE_BATCH = F.batch_norm, torch.batch_norm
_OF_EACH_INSTANCE = F.instance_norm, torch.instance_norm
_DEFAULT_MOMENTUM = 0.1


class Update(NamedTuple):
    input: torch.Tensor
    running: tuple[torch.Tensor, torch.Tensor]  # the mean and the variance
    momentum: float
    is_of_each_instance: bool

    def around(self, call: Callable[[], object]) -> object:
        """Make the call, and then its writes once more, with operators that a graph records."""
        earlier = [each.clone() for each in self.running]
        result = call()
        for each, old, observed in zip(self.running, earlier, self._observed()):
            each.copy_(old + (observed - old) * self.momentum)
        return result

    def _observed(self) -> tuple[torch.Tensor, torch.Tensor]:
        x = self.input.detach().to(self.running[0].dtype)
        places = list(range(2, x.dim()))
        if self.is_of_each_instance:
            return x.mean(places).mean(0), x.var(places).mean(0)
        return x.mean([0, *places]), x.var([0, *places])


def update_by(function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]) -> Update | None:
    is_of_each_instance = function in _OF_EACH_INSTANCE
    if not is_of_each_instance and function not in _OF_THE_BATCH:
        return None
    named = calls.bind(function, args, kwargs) or {}
    if is_of_each_instance:
        trains = named.get("use_input_stats", True)
    else:
        trains = named.get("training", False)
    mean = named.get("running_mean")
    variance = named.get("running_var")
    if trains is not True or mean is None or variance is None:
        return None
    momentum = named.get("momentum", _DEFAULT_MOMENTUM)
    return Update(named["input"], (mean, variance), momentum, is_of_each_instance)
