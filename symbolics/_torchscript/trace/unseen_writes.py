"""The writes that go around PyTorch, so that no trace holds them: to a tensor's NumPy array, and by `apply_`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import torch

from onnxscript_ops._interface import Export, aten, describe_tensor, shares_memory

from .. import private_torch

OPENERS = ("numpy", "__array__", "apply_", "map_", "map2_")  # the calls after which one may follow


class _Opened(NamedTuple):
    tensor: torch.Tensor
    contents: str  # as the trace knows them
    where: str


class UnseenWrites:
    def __init__(self, export: Export) -> None:
        self._export = export
        self._opened: list[_Opened] = []

    def open(self, tensor: torch.Tensor, where: str) -> None:
        """A constant is read from its memory when the file is written, so it will show the write."""
        value = private_torch.traced_value(tensor)
        if value is not None and value.node().kind() != "prim::Constant":
            self._opened.append(_Opened(tensor, _contents_of(tensor), where))

    def before_a_use(self, arguments: Iterable[object]) -> None:
        for place in self._places_of(arguments):
            tensor, contents, where = self._opened[place]
            if _contents_of(tensor) != contents:
                self._export.refuse_if_strict(
                    "The model cannot be exported: it writes to a tensor through NumPy or a Python function "
                    f"(see {where}), which a trace does not record, and then uses it. Write to it with PyTorch."
                )

    def after_a_use(self, arguments: Iterable[object]) -> None:
        """That may have been a write which the trace has recorded."""
        for place in self._places_of(arguments):
            opened = self._opened[place]
            self._opened[place] = opened._replace(contents=_contents_of(opened.tensor))

    def _places_of(self, arguments: Iterable[object]) -> list[int]:
        """Among the opened tensors, of those that share memory with one of these."""
        if not self._opened:
            return []
        tensors = [each for given in arguments for each in aten.as_list(given) if isinstance(each, torch.Tensor)]
        sharing = (any(shares_memory(opened.tensor, each) for each in tensors) for opened in self._opened)
        return [place for place, does in enumerate(sharing) if does]


def _contents_of(tensor: torch.Tensor) -> str:
    with private_torch.not_tracing():
        return describe_tensor(tensor)
