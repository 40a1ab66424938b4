"""Keeping the example's sizes out of a traced graph.

Where a new node has no rank, the exporter gives it the traced shape, and then folds those sizes in as constants.
"""

from __future__ import annotations

import functools

import torch

from onnxscript_ops._interface import Facts, Shape, aten

from ..graph import facts
from ..graph.probe import Inputs, Probe


class ExampleSizes:
    def __init__(self, graph: torch.Graph, inputs: Inputs) -> None:
        # The exporter's next passes leave a graph that cannot be run.
        # torch 1.13 may free a copy at once, after any failed export; there the graph is run right away.
        can_copy = aten.torch_version() >= (2, 0)
        self._copy = graph.copy() if can_copy else graph
        self._inputs = inputs
        self._originals = _values_in(graph)
        self._input_shapes = {raw: facts.shape_of(raw) for raw in graph.inputs()}  # before any axis is made dynamic
        if not can_copy:
            assert self._copies is not None
            self._probe.run_everything()

    @functools.cached_property
    def _copies(self) -> dict[torch.Value, torch.Value]:
        return dict(zip(self._originals, _values_in(self._copy)))

    @functools.cached_property
    def _probe(self) -> Probe:
        return Probe(self._copy, self._inputs)

    def shape_of(self, traced: torch.Value) -> Shape | None:
        return self._input_shapes.get(traced) or facts.shape_of(traced)

    def lasting_facts(self, traced: torch.Value) -> Facts:
        """What the trace knows of a value, as far as that holds at every size."""
        dtype, example = facts.read(traced)
        if example is None or not self._probe.from_sizes:
            return Facts(dtype, example)
        if traced not in self._copies:
            return Facts(dtype, (None,) * len(example))
        return Facts(dtype, self._probe.static_sizes(self._copies[traced], example))

    def sampled_shapes(self, first: torch.Value, second: torch.Value) -> list[tuple[torch.Size, torch.Size]]:
        if first not in self._copies or second not in self._copies:
            return []
        return self._probe.sampled_shapes(self._copies[first], self._copies[second])


def _values_in(graph: torch.Graph) -> list[torch.Value]:
    return [raw for node in facts.all_nodes(graph) for raw in facts.outputs_of(node)]
