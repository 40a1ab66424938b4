"""Packed sequences. A packed tensor has the steps in order, and for each step the sequences that are still going."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from ..._core.aten import as_list, is_from_the_data, is_symbolic, torch_version
from ..._core.patching import Patches
from ..._core.registry import DYNAMO, TORCHSCRIPT
from ..registry import formula, formula_for_calls
from ..sized_operators import RECURRENT, operator
from .common import cast, places_up_to

_LONGEST_IS_RIGHT_FROM = (2, 15)


@formula(
    "_pad_packed_sequence",
    fault=lambda: "stock pads with zeros, and to the length of the tensor that was packed",
    only=TORCHSCRIPT,
)
def pad_in_a_trace(
    data: Tensor, batch_sizes: Tensor, batch_first: bool, padding_value: float, total_length: int
) -> tuple[Tensor, Tensor]:
    """The exporter cancels this operator against the packing, so it has to stay."""
    padded, lengths = torch.ops.aten._pad_packed_sequence(data, batch_sizes, False, 0.0, 0)
    lengths = lengths.long()
    count = lengths.max().clamp(min=total_length)
    steps = places_up_to(count, lengths.device)
    rows = steps.clamp(max=padded.size(0) - 1)
    padded = padded.index_select(0, rows.to(padded.device))
    padded = _filled(padded, steps[:, None] < lengths, padding_value)
    if batch_first:
        padded = padded.transpose(0, 1)
    return padded, lengths


@formula_for_calls(torch._pack_padded_sequence, is_needed=lambda arguments: True)
def pack(input: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    padded = input.transpose(0, 1) if batch_first else input
    is_going = torch.arange(padded.size(0), device=lengths.device)[:, None] < lengths
    longest = is_going.any(1).nonzero().flatten()
    return _rows_where(padded, is_going), is_going.sum(1).index_select(0, longest)


@formula_for_calls(torch._pad_packed_sequence, is_needed=lambda arguments: True)
def pad(
    data: Tensor, batch_sizes: Tensor, batch_first: bool, padding_value: float, total_length: int
) -> tuple[Tensor, Tensor]:
    lengths = _lengths(batch_sizes)
    is_going = torch.arange(total_length, device=lengths.device)[:, None] < lengths
    padded = _filled(_spread(data, is_going), is_going, padding_value)
    if batch_first:
        padded = padded.transpose(0, 1)
    return padded, lengths


def take_over_recurrent_layers(is_captured: Callable[[Tensor], bool], patches: Patches) -> None:
    """Where they get a packed sequence that the exporter follows."""

    def forward(original: Callable[..., object], layer: Any, input: object, *args: Any, **kwargs: Any) -> object:
        if not isinstance(input, PackedSequence) or not is_captured(input.data) or (layer.training and layer.dropout):
            return original(layer, input, *args, **kwargs)
        return _run_on_packed(layer, input, *args, **kwargs)

    for kind in (torch.nn.LSTM, torch.nn.GRU, torch.nn.RNN):
        patches.wrap(kind, "forward", forward)


def _run_on_packed(
    layer: torch.nn.RNNBase, packed: PackedSequence, hx: Tensor | tuple[Tensor, Tensor] | None = None
) -> tuple[PackedSequence, Tensor | tuple[Tensor, Tensor]]:
    """In place of the layer's `forward`, which reads the size of the batch from a tensor's values."""
    lengths = _lengths(packed.batch_sizes)
    is_going = torch.arange(packed.batch_sizes.size(0), device=lengths.device)[:, None] < lengths
    if hx is None:
        directions = 2 if layer.bidirectional else 1
        count = layer.num_layers * directions
        widths = [layer.proj_size or layer.hidden_size]
        if layer.mode == "LSTM":  # which also has a cell state
            widths.append(layer.hidden_size)
        states = [packed.data.new_zeros(count, lengths.size(0), width) for width in widths]
    else:
        states = [_in_order(each, packed.sorted_indices) for each in as_list(hx)]
    options = layer.mode, layer.bias, layer.num_layers, layer.bidirectional
    padded, *states = operator(RECURRENT)(
        _spread(packed.data, is_going), lengths.to(packed.data.device), states, layer._flat_weights, *options
    )
    first, *others = (_in_order(each, packed.unsorted_indices) for each in states)
    output = packed._replace(data=_rows_where(padded, is_going))
    if others:
        return output, (first, others[0])
    return output, first


def _lengths_fault(sequences: list[Tensor]) -> str | None:
    has_dynamic_lengths = any(is_symbolic(each.size(0)) for each in sequences)
    is_affected = has_dynamic_lengths and torch_version() < _LONGEST_IS_RIGHT_FROM
    return "torch's formula pads to the sequence that is longest in the example" if is_affected else None


@formula("pad_sequence", fault=_lengths_fault, only=DYNAMO)
def pad_sequence(sequences: list[Tensor], batch_first: bool, padding_value: float, padding_side: str) -> Tensor:
    longest = sequences[0].size(0)
    for each in sequences[1:]:
        longest = torch.sym_max(longest, each.size(0))  # type: ignore[assignment]
    rows = []
    for each in sequences:
        sequence = cast(each, sequences[0].dtype)
        padding = sequence.new_full([longest - each.size(0), *each.shape[1:]], padding_value)
        parts = [sequence, padding] if padding_side == "right" else [padding, sequence]
        rows.append(torch.cat(parts))
    return torch.stack(rows, 0 if batch_first else 1)


def _declare_a_layer(name: str, is_too_open: Callable[[int], bool]) -> None:
    """`is_too_open` tells the numbers of steps that torch.export cannot take for this layer."""

    def fault(input: Tensor, batch_first: bool, dropout: float, train: bool) -> str | None:
        steps = input.size(1 if batch_first else 0)
        has_dropout = train and dropout
        return "torch.export needs this layer's number of steps" if is_too_open(steps) and not has_dropout else None

    @formula(f"{name}.input", fault=fault, only=DYNAMO)
    def layer(
        input: Tensor,
        hx: Tensor | list[Tensor],
        params: list[Tensor],
        has_biases: bool,
        num_layers: int,
        bidirectional: bool,
        batch_first: bool,
    ) -> tuple[Tensor, ...]:
        time_axis = 1 if batch_first else 0
        options = name.upper(), has_biases, num_layers, bidirectional
        steps = input.transpose(0, time_axis)
        lengths = torch.full((steps.size(1),), steps.size(0), device=input.device)
        outputs, *states = operator(RECURRENT)(steps, lengths, as_list(hx), params, *options)
        return outputs.transpose(0, time_axis), *states


_declare_a_layer("rnn_tanh", is_symbolic)
_declare_a_layer("rnn_relu", is_symbolic)
_declare_a_layer("lstm", is_from_the_data)
_declare_a_layer("gru", is_from_the_data)


def _in_order(state: Tensor, order: Tensor | None) -> Tensor:
    if order is None:
        return state
    return state.index_select(1, order)


def _lengths(batch_sizes: Tensor) -> Tensor:
    batch = batch_sizes.max().item()
    return (torch.arange(batch, device=batch_sizes.device) < batch_sizes[:, None]).sum(0)


def _rows_where(padded: Tensor, is_going: Tensor) -> Tensor:
    steps, sequences = is_going.to(padded.device).nonzero().unbind(1)
    return padded[steps, sequences]


def _spread(data: Tensor, is_going: Tensor) -> Tensor:
    """To [steps, batch, ...]. The padding holds copies of other rows."""
    counts = is_going.sum(1, keepdim=True)
    places = counts.cumsum(0) - counts + torch.arange(is_going.size(1), device=is_going.device)
    return data[(places * is_going).to(data.device)]  # row 0 where a sequence has ended


def _filled(padded: Tensor, is_going: Tensor, padding_value: float) -> Tensor:
    is_padding = ~is_going.to(padded.device)[(..., *[None] * (padded.dim() - 2))]
    return padded.masked_fill(is_padding, padding_value)
