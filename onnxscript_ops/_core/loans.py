"""Tensors that borrow the memory of a NumPy array, as those of `torch.from_numpy` do.

Both exporters keep such a tensor as a constant, and read it only when they write the file. A model that fills one
array again and again would get its last values everywhere. So a graph gets a copy, and whatever NumPy writes to the
array later enters the graph as a `copy_`, before the tensor's next use.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass

import torch

from . import aten
from .lineage import describe_tensor


def is_borrowed(tensor: torch.Tensor) -> bool:
    return aten.memory_of(tensor) is not None and not tensor.untyped_storage().resizable()


@dataclass
class _Loan:
    borrower: torch.Tensor  # as the model has it
    lender: torch.Tensor  # on the array's own memory
    contents: str  # as the graph knows them


class Loans:
    """Those of one run. Within `apart`, calls are eager and stay out of the graph."""

    def __init__(self, apart: Callable[[], AbstractContextManager[object]]) -> None:
        self._apart = apart
        self._loans: dict[aten.Memory | None, _Loan] = {}

    def add(self, borrower: torch.Tensor, lender: torch.Tensor) -> None:
        with aten.without_function_modes():
            self._loans[aten.memory_of(borrower)] = _Loan(borrower, lender, self._contents_of(lender))

    def borrowers_among(self, arguments: Iterable[object]) -> list[torch.Tensor]:
        return [loan.borrower for loan in self._among(arguments)]

    def before_a_use(self, arguments: Iterable[object]) -> None:
        for loan in self._among(arguments):
            contents = self._contents_of(loan.lender)
            if contents == loan.contents:
                continue
            loan.contents = contents
            with self._apart(), aten.without_function_modes():
                values = loan.lender.detach().clone()
            with torch.no_grad():
                loan.borrower.copy_(values)

    def after_a_write(self, written: Iterable[torch.Tensor]) -> None:
        """One of PyTorch's, which is in the graph already."""
        for loan in self._among(written):
            loan.contents = self._contents_of(loan.lender)

    def _among(self, arguments: Iterable[object]) -> list[_Loan]:
        if not self._loans:
            return []
        with aten.without_function_modes():
            memories = [aten.memory_of(each) for each in aten.tensors_among(arguments)]
        return [self._loans[memory] for memory in memories if memory in self._loans]

    def _contents_of(self, lender: torch.Tensor) -> str:
        with self._apart(), aten.without_function_modes():
            return describe_tensor(lender)
