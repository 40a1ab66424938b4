"""Refusing a model that writes to a NumPy array through a tensor, and then reads the array.

No graph leads back into NumPy, and nothing tells of such a read. So the model is called eagerly as it is, and as a
file has it: with a copy in the place of each borrowed tensor.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import cast

import torch

from onnxscript_ops._interface import Export, Loans, aten, is_borrowed

from .repeats import Repeats, are_close, like_an_image


def check_lent_arrays(repeats: Repeats, where: str, export: Export) -> None:
    """`where` is the place of a write to a borrowed tensor."""
    if any(_reads_an_array_back(repeats, refill) for refill in (like_an_image, torch.clone)):
        export.refuse_if_strict(
            f"The model cannot be exported: in {where} it writes to a tensor that shares the memory of a NumPy array, "
            "and then uses the array. Go on with the tensor in the place of the array."
        )


def _reads_an_array_back(repeats: Repeats, refill: Callable[[torch.Tensor], torch.Tensor]) -> bool:
    with _borrowing(copies=False):  # operators may pick other kernels under a mode
        expected = repeats.results(refill)
    with _borrowing(copies=True):
        results = repeats.results(refill)
    if expected is None:
        return False
    return results is None or not are_close(expected, results)


def _borrowing(copies: bool) -> contextlib.AbstractContextManager[object]:
    """The class is made here, since its base differs between torch versions."""
    loans = Loans(contextlib.nullcontext)

    class Borrowing(aten.dispatch_mode()):  # type: ignore[misc]
        def __torch_dispatch__(
            self, func: Callable[..., object], types: object, args: tuple = (), kwargs: dict | None = None
        ) -> object:
            kwargs = kwargs or {}
            if copies and func is torch.ops.aten.lift_fresh.default and is_borrowed(args[0]):
                lender = args[0]
                borrower = lender.clone()
                loans.add(borrower, lender)
                return borrower
            loans.before_a_use((*args, *kwargs.values()))
            return func(*args, **kwargs)

    return cast("contextlib.AbstractContextManager[object]", Borrowing())
