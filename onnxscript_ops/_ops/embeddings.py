"""Embedding bags."""

from __future__ import annotations

from .._core.builder import Builder
from .._core.registry import TORCHSCRIPT, lowers
from .._core.value import Int


def _fault(b: Builder, padding_idx: Int | None) -> str | None:
    return None if padding_idx is None else "stock ignores a negative padding_idx"


@lowers("embedding_bag.padding_idx", fault=_fault, only=TORCHSCRIPT)
def embedding_bag(b: Builder, padding_idx: Int | None) -> None:
    cause = "the exporter fails on these arguments" if padding_idx is None else "the exporter has no padding_idx"
    raise b.refuse(cause, "Use F.embedding and reduce the masked result, or use dynamo=True")
