"""Making way for the user's `input_names` and `output_names`.

The exporter sets them last, whatever other value has that name. So with `output_names=["softmax"]`, or for a model
that returns its input `mask`, the file defines a name twice and does not load.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import onnx_ir as ir


def make_way(model: ir.Model, input_names: Sequence[str], output_names: Sequence[str]) -> None:
    """The other value gets a number after its name. So does an output that is given an input's name."""
    named = [*model.graph.inputs[: len(input_names)], *model.graph.outputs[: len(output_names)]]
    owners: dict[str | None, ir.Value] = {}
    for value in named:
        owners.setdefault(value.name, value)

    values = list(_all_values(model))
    taken = {value.name for value in values}
    for value in values:
        if owners.get(value.name, value) is not value:
            candidates = (f"{value.name}_{number}" for number in itertools.count(1))
            value.name = next(name for name in candidates if name not in taken)
            taken.add(value.name)


def _all_values(model: ir.Model) -> Iterator[ir.Value]:
    """Also those in the bodies of an If or a Loop, where they would hide the outer ones."""
    for graph in model.graphs():
        yield from graph.inputs
        yield from graph.initializers.values()
        for node in graph:
            yield from node.outputs
