"""Calls that raise for some values, in a model that may catch the error.

    try:
        factor = torch.linalg.cholesky(a)
    except RuntimeError:
        factor = torch.linalg.cholesky(a + jitter)

A file cannot raise, and would go on with NaN. So whether the call fails becomes a question.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import torch

from .truths import Ask

_Twin = Callable[..., tuple[torch.Tensor, torch.Tensor]]  # whose second result is 0 unless the call would fail


def _inverse(input: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.linalg.inv_ex(input)


MAY_FAIL: dict[object, _Twin] = {
    torch.linalg.cholesky: torch.linalg.cholesky_ex,
    torch.linalg.inv: torch.linalg.inv_ex,
    torch.linalg.solve: torch.linalg.solve_ex,
    torch.inverse: _inverse,
    torch.Tensor.inverse: _inverse,
}


def raise_if_it_fails(ask: Ask, function: object, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
    """Before the call itself. Where nothing catches the error, this is a check and leaves nothing in the file."""
    options = {name: value for name, value in kwargs.items() if name != "out"}
    _, info = MAY_FAIL[function](*args, **options)
    if ask((info != 0).any()):
        raise torch.linalg.LinAlgError("The matrix is singular, or not positive-definite.")
