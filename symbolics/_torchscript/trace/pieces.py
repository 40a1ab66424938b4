"""The calls that give Python a tuple whose length follows a size. The trace keeps the example's length."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from onnxscript_ops._interface import calls

CUTTERS = {"split", "unsafe_split", "chunk", "unsafe_chunk", "unbind", "tensor_split"}


@dataclass(frozen=True)
class Cut:
    """One such call. Its numbers are traced tensors."""

    whole: torch.Tensor
    dim: int
    length: torch.Tensor  # of the axis; or the count itself, where neither of the next two is given
    piece_size: torch.Tensor | int | None
    chunks: torch.Tensor | int | None

    @property
    def has_a_given_count(self) -> bool:
        return self.piece_size is None and self.chunks is None

    def numbers(self) -> list[torch.Tensor]:
        return [each for each in (self.length, self.piece_size, self.chunks) if isinstance(each, torch.Tensor)]

    def count(self) -> torch.Tensor:
        if self.has_a_given_count:
            return self.length
        length = torch.maximum(self.length, torch.tensor(1))  # an empty axis is one piece
        if self.chunks is None:
            return _divided_up(length, self.piece_size)
        return _divided_up(length, _divided_up(length, self.chunks))

    def with_other_count(self, pieces: Sequence[torch.Tensor], count: int) -> tuple[torch.Tensor, ...]:
        """For a run that shows whether the count matters. One more piece is enough for that."""
        if count <= len(pieces):
            return tuple(pieces[: max(count, 0)])
        if pieces:
            return *pieces, pieces[-1].clone()
        return *pieces, self.whole.sum(self.dim).to(self.whole.dtype)


def cut_of(name: str, arguments: calls.Arguments | None) -> Cut | None:
    """None where the caller has listed the pieces."""
    if arguments is None or isinstance(arguments.get("split_size"), (list, tuple)):
        return None
    whole = arguments["input"]
    dim = arguments.get("dim", 0)
    if not isinstance(dim, int):
        return None
    if name == "tensor_split":
        count = next(each for key, each in arguments.items() if key not in ("input", "dim"))
        if isinstance(count, torch.Tensor) and count.dim() == 0:
            return Cut(whole, dim, count, None, None)
        return None
    return Cut(whole, dim, whole.size(dim), arguments.get("split_size"), arguments.get("chunks"))


def _divided_up(length: torch.Tensor, divisor: torch.Tensor | int | None) -> torch.Tensor:
    assert divisor is not None
    return torch.div(length + divisor - 1, divisor, rounding_mode="floor")
