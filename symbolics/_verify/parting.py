"""Finding the first value in which two files part."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir
import torch

from .._finish.file import bodies
from . import rounding
from .result import Check, Location
from .runtime import OnnxRuntime
from .seeded_copies import SeededCopy
from .values import Tolerance, compare_output


def first_parting(
    copies: tuple[SeededCopy, SeededCopy],
    feeds: tuple[Mapping[str, object], Mapping[str, object]],
    output: int,
    tolerance: Tolerance,
    runtime: OnnxRuntime,
) -> Location:
    """Goes back from an output that differs, for as long as a value of the same name in both files differs too.

    A value off that way may differ and do no harm, as where a tool has folded a norm into the convolution before it.
    """
    first, second = (each.editable() for each in copies)
    current = second.graph.outputs[output]
    partners = _tensors_by_name(first.graph)
    shared = {name: value for name, value in _tensors_by_name(second.graph).items() if name in partners}
    pairs = {value: partners[name] for name, value in shared.items()}
    pairs[current] = first.graph.outputs[output]
    wants = runtime.open(copies[0].file, exposing(first, list(pairs.values())))(feeds[0])
    gots = runtime.open(copies[1].file, exposing(second, list(pairs)))(feeds[1])
    checks = {value: _compare(want, got, tolerance) for value, want, got in zip(pairs, wants, gots)}

    positions = {node: position for position, node in enumerate(second.graph)}
    while differing := [value for value in _nearest_sources(current, checks) if not checks[value].ok]:
        current = min(differing, key=lambda value: positions[value.producer()])  # type: ignore[index]
    maker = current.producer()
    made_by = maker.op_type if maker else "input"
    return Location(current.name or "", made_by, checks[current].error or 0.0)


def exposing(model: ir.Model, values: list[ir.Value]) -> ir.Model:
    """With these values as its outputs."""
    copies = [ir.Value(name=f"symbolics_exposed_{number}") for number in range(len(values))]
    model.graph.extend(ir.node("Identity", [value], outputs=[copy]) for value, copy in zip(values, copies))
    model.graph.outputs.clear()
    model.graph.outputs.extend(copies)
    return model


def _tensors_by_name(graph: ir.Graph) -> dict[str, ir.Value]:
    nodes = (node for node in graph if node.op_type != "Constant" and not node.op_type.startswith(("Optional", "Seq")))
    values = (value for node in nodes if node.op_type != "SplitToSequence" for value in node.outputs)
    return {value.name: value for value in values if value.name and not isinstance(value.type, ir.SequenceType)}


def _compare(want: torch.Tensor, got: torch.Tensor, tolerance: Tolerance) -> Check:
    want, got = tolerance.widened([want, got])
    return compare_output(0, "", want, got, tolerance, rounding.allowance_by_size(want, tolerance.precision))


def _nearest_sources(value: ir.Value, compared: Mapping[ir.Value, Check]) -> list[ir.Value]:
    """The compared values from which it is computed with no other in between."""
    found = []
    seen = set()
    pending = _read_by(value.producer())
    while pending:
        source = pending.pop()
        if source in seen:
            continue
        seen.add(source)
        if source in compared:
            found.append(source)
        else:
            pending += _read_by(source.producer())
    return found


def _read_by(node: ir.Node | None) -> list[ir.Value]:
    if node is None:
        return []
    results_of_bodies = [each for body in bodies(node) for each in body.outputs]
    return [each for each in node.inputs if each is not None] + results_of_bodies
