"""A truth value that Python asks of a traced tensor."""

from __future__ import annotations

import torch

from onnxscript_ops._interface import DATA, OnData, OnSizes

from .. import private_torch
from . import size_conditions
from .open_trace import OpenTrace


class TracedCondition:
    """`kept` collects the values that must outlive the trace."""

    def __init__(self, trace: OpenTrace, tensor: torch.Tensor, kept: dict[int, torch.Value]) -> None:
        self._trace = trace
        self._kept = kept
        with private_torch.not_tracing():
            self._answer = bool(tensor)
        scalar = tensor.reshape(()) if tensor.dim() else tensor
        # A node of its own stands at this point of the program, whatever is written to the tensor later.
        if scalar.dtype == torch.bool:
            truth = scalar.clone()
        else:
            truth = scalar != 0
        self.value = private_torch.value_of(truth)

    def answer_for_example(self) -> bool:
        return self._answer

    def keep(self, number: int) -> None:
        self._kept[number] = self.value

    def read(self) -> OnData | OnSizes | None:
        """What the condition hangs on, or None if it is the same for every input."""
        with private_torch.not_tracing():
            if size_conditions.is_plainly_static(self._trace, self.value):
                return None
            sources = self._trace.lineage.sources(self.value)
            if DATA not in sources:
                try:
                    if not sources:
                        return None
                    return self._on_sizes()
                except size_conditions.NoArithmetic:
                    if all(size_conditions.is_static(self._trace, size) for size in sources):
                        return None
            return OnData(self._trace.lineage.identity(self.value))

    def _on_sizes(self) -> OnSizes | None:
        condition = size_conditions.read_condition(self._trace, self.value)
        # Our arithmetic may round otherwise than the trace, as in `0.4 / n == 0.08`, and then tells nothing.
        if condition is not None and condition.holds(self._trace.probe.sizes) == (not self._answer):
            raise size_conditions.NoArithmetic
        return condition


def has_the_value(tensor: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """For a tensor of another size, the file fails at the reshape."""
    with private_torch.not_tracing():
        count = value.numel()
    if value.dim():
        tensor = tensor.reshape(count)
        value = value.flatten()
    return (tensor == value).all()
