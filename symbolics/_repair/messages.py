"""Finding the parts of one kind in a protobuf message."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeVar

import onnx
from google.protobuf.message import Message

_Part = TypeVar("_Part", bound=Message)


def all_within(message: Message, kind: type[_Part]) -> Iterator[_Part]:
    """At any depth, each before those inside it."""
    if isinstance(message, kind):
        yield message
    if isinstance(message, onnx.TensorProto):  # listing its fields would copy its data
        return
    for field, content in message.ListFields():
        if field.message_type is None:
            continue
        if isinstance(content, Message):
            parts = [content]
        else:
            parts = content
        for part in parts:
            yield from all_within(part, kind)
