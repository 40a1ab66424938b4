"""Recurrent layers over sequences of different lengths, and the LSTM with a projection, which ONNX lacks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch

from .._core.builder import Builder
from .._core.registry import always, lowers
from .._core.value import Facts, Int, Operand, Value

# For each kind of layer: ONNX's operator, and which of PyTorch's gates it wants in each place.
_NODES = {"LSTM": ("LSTM", [0, 3, 1, 2]), "GRU": ("GRU", [1, 0, 2]), "RNN_TANH": ("RNN", [0]), "RNN_RELU": ("RNN", [0])}


class _Weights(NamedTuple):
    """Of one direction of one layer."""

    input: Value
    hidden: Value
    biases: Sequence[Value]
    projection: Value | None


def _per_direction(params: Sequence[Value], has_biases: bool, count: int) -> list[_Weights]:
    each = len(params) // count
    plain = 4 if has_biases else 2
    groups = [params[start : start + each] for start in range(0, len(params), each)]
    weights = []
    for own in groups:
        projection = own[plain] if each > plain else None
        weights.append(_Weights(own[0], own[1], own[2:plain], projection))
    return weights


def _fault(b: Builder, params: list[Value], has_biases: bool, num_layers: int, bidirectional: bool) -> str | None:
    weights = _per_direction(params, has_biases, num_layers * (1 + bidirectional))
    return None if weights[0].projection is None else "ONNX's LSTM has no projection"


@lowers("lstm.input", fault=_fault)
def lstm(
    b: Builder,
    input: Value,
    hx: list[Value],
    params: list[Value],
    has_biases: bool,
    num_layers: int,
    dropout: Operand,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Value]:
    if train and dropout and num_layers > 1:
        raise b.refuse("it has dropout between its layers", "Call eval() on the model")
    if batch_first:
        x = b.transpose(input, [1, 0, 2])
    else:
        x = input
    y, *states = recurrent(b, x, None, hx, params, "LSTM", has_biases, num_layers, bidirectional)
    if batch_first:
        y = b.transpose(y, [1, 0, 2])
    return [y, *states]


@lowers("symbolics::recurrent", fault=always("the exporter cannot follow this packed sequence"))
def recurrent(
    b: Builder,
    input: Value,
    lengths: Value | None,
    hx: list[Value],
    params: list[Value],
    mode: str,
    has_biases: bool,
    num_layers: int,
    bidirectional: bool,
) -> list[Value]:
    """`input` is [steps, batch, features]. Gives the outputs, and then the last states."""
    directions = 1 + bidirectional
    weights = _per_direction(params, has_biases, num_layers * directions)
    last_states = []
    for start in range(0, len(weights), directions):
        own = weights[start : start + directions]
        first = [b.slice(each, 0, start, start + directions) for each in hx]
        if own[0].projection is None:
            outputs, last = _by_a_node(b, input, lengths, first, own, mode)
        else:
            outputs, last = _by_loops(b, input, lengths, first, own)
        input = b.concat(outputs, 2)
        last_states.append(last)
    return [input, *(b.concat(each, 0) for each in zip(*last_states))]


def _by_a_node(
    b: Builder, x: Value, lengths: Value | None, states: Sequence[Value], weights: Sequence[_Weights], mode: str
) -> tuple[list[Value], Sequence[Value]]:
    """The outputs of each direction, and the last states."""
    op_type, gates = _NODES[mode]
    width = b.size(weights[0].hidden, 1)
    assert isinstance(width, int)
    rows = b.const([gate * width + row for gate in gates for row in range(width)])

    def stacked(per_direction: Sequence[Sequence[Value]]) -> Value:
        joined = [b.concat([b.gather(each, rows) for each in own], 0) for own in per_direction]
        return b.concat([b.unsqueeze(each, [0]) for each in joined], 0)

    attributes: dict[str, object] = {"hidden_size": width}
    attributes["direction"] = "bidirectional" if len(weights) == 2 else "forward"
    if mode == "GRU":
        attributes["linear_before_reset"] = 1
    if mode == "RNN_RELU":
        attributes["activations"] = ["Relu"] * len(weights)
    matrices = stacked([[each.input] for each in weights]), stacked([[each.hidden] for each in weights])
    biases = None
    if weights[0].biases:
        biases = stacked([each.biases for each in weights])
    counts = None
    if lengths is not None:
        counts = b.cast(lengths, torch.int32)
    y, *last = b.multi_op(op_type, 1 + len(states), x, *matrices, biases, counts, *states, **attributes)
    return [b.gather(y, direction, 1) for direction in range(len(weights))], last


def _by_loops(
    b: Builder, x: Value, lengths: Value | None, states: Sequence[Value], weights: Sequence[_Weights]
) -> tuple[list[Value], Sequence[Value]]:
    runs = [
        _projected(b, x, lengths, [b.gather(each, direction) for each in states], own, is_backward=direction == 1)
        for direction, own in enumerate(weights)
    ]
    outputs, *last = zip(*runs)
    return list(outputs), [b.concat([b.unsqueeze(each, [0]) for each in own], 0) for own in last]


def _projected(
    b: Builder, x: Value, lengths: Value | None, states: Sequence[Value], weights: _Weights, is_backward: bool
) -> list[Value]:
    """One direction of an LSTM: its outputs, and its last two states."""
    assert weights.projection is not None
    dtype = weights.input.dtype
    steps = b.size(x, 0)
    # The inputs' share of the gates is one product for all steps.
    from_inputs = sum(weights.biases, b.op("MatMul", x, b.transpose(weights.input, [1, 0])))
    from_hidden = b.transpose(weights.hidden, [1, 0])
    projection = b.transpose(weights.projection, [1, 0])

    def step(number: Int, hidden: Value, cell: Value) -> list[Value]:
        place = steps - 1 - number if is_backward else number
        gates = b.gather(from_inputs, place) + b.op("MatMul", hidden, from_hidden)
        admit, keep, candidate, show = b.split(gates, 1, 4)
        new_cell = b.op("Sigmoid", keep) * cell + b.op("Sigmoid", admit) * b.op("Tanh", candidate)
        new_hidden = b.op("MatMul", b.op("Sigmoid", show) * b.op("Tanh", new_cell), projection)
        if lengths is not None:
            is_going = b.unsqueeze(lengths > place, [1])
            new_hidden = b.where(is_going, new_hidden, hidden)
            new_cell = b.where(is_going, new_cell, cell)
        return [new_hidden, new_cell, new_hidden]

    carried = [Value(b, each.raw, Facts(dtype, (None, None))) for each in states]
    hidden, cell, outputs = b.scan(steps, carried, step, Facts(dtype, (None, None)))
    if is_backward:
        outputs = b.gather(outputs, steps - 1 - b.arange(steps))
    return [outputs, hidden, cell]
