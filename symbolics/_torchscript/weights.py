"""Finishing a file without its large weights, and putting them back.

protobuf would copy them when it parses the file, and twice more when it writes it.
"""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Union

import torch

if TYPE_CHECKING:
    import onnx

_Piece = Union[bytes, torch.Tensor]


@dataclass
class LightFile:
    """`file` has each of the large `weights` as an input."""

    file: bytes
    weights: Mapping[str, torch.Tensor]
    lists_weights: bool  # as inputs, in the whole file too

    def add_stubs(self, model: onnx.ModelProto) -> None:
        """Turns those inputs into initializers that claim to be external, which Finish does not read."""
        graph = model.graph
        for given in [each for each in graph.input if each.name in self.weights]:
            stub = graph.initializer.add(name=given.name, dims=self.weights[given.name].shape)
            stub.data_type = given.type.tensor_type.elem_type
            stub.data_location = stub.EXTERNAL
            stub.external_data.add(key="location", value=given.name)
            if not self.lists_weights:
                graph.input.remove(given)

    def whole(self, model: onnx.ModelProto) -> bytes:
        """Serializes a model that has the stubs, and takes it apart."""
        graph = model.graph
        stored = []
        for stub in [each for each in graph.initializer if each.name in self.weights]:
            header = type(stub)(name=stub.name, dims=stub.dims, data_type=stub.data_type).SerializeToString()
            data = _field(stub.RAW_DATA_FIELD_NUMBER, [self.weights[stub.name]])
            stored += _field(graph.INITIALIZER_FIELD_NUMBER, [header, *data])
            graph.initializer.remove(stub)
        graph_field = _field(model.GRAPH_FIELD_NUMBER, [graph.SerializeToString(), *stored])
        model.ClearField("graph")
        return _joined([model.SerializeToString(), *graph_field])


def _joined(pieces: Sequence[_Piece]) -> bytes:
    """A transposed weight must be copied to be written, so only one is at a time."""
    file = io.BytesIO()
    for piece in pieces:
        if isinstance(piece, bytes):
            file.write(piece)
        else:
            file.write(_memory_of(piece))
    return file.getvalue()


def _length_of(piece: _Piece) -> int:
    if isinstance(piece, bytes):
        return len(piece)
    return piece.numel() * piece.element_size()


def _memory_of(weight: torch.Tensor) -> memoryview:
    return weight.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data


def _field(number: int, pieces: Sequence[_Piece]) -> list[_Piece]:
    """A field of bytes, or a message, as protobuf writes it: a tag, the length and the content."""
    from google.protobuf.internal import encoder, wire_format

    tag = encoder.TagBytes(number, wire_format.WIRETYPE_LENGTH_DELIMITED)
    return [tag, encoder._VarintBytes(sum(map(_length_of, pieces))), *pieces]
