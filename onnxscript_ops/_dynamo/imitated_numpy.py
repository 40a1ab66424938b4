"""Checking the exporter's strict capture, on which it falls back, where that has met NumPy.

It puts PyTorch's operators in the place of NumPy's, and some of those compute otherwise. A quotient of whole numbers
is a float32, where NumPy's is a float64.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch

from .._core.export import Export, Host
from .._objects.packed_call import eager_results
from . import private_torch, programs

_ROUNDING = 1e-4


def check(
    program: torch.export.ExportedProgram,
    model: torch.nn.Module,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    export: Export,
    host: Host,
) -> None:
    """Refuse if the program has other results for the example than the model."""
    imitations = [call.node for call in programs.calls(program.graph_module) if private_torch.imitates_numpy(call.node)]
    if not imitations:
        return
    expected = eager_results(model, args, kwargs, export, host)
    captured = eager_results(program.module(), args, kwargs, export, host)
    if expected is None or captured is None or _are_close(captured, expected):
        return
    export.refuse_if_strict(
        f"The model cannot be exported: it uses NumPy from {programs.where(imitations[0])} on, and torch's imitation "
        "of that gives other results. Compute it with PyTorch."
    )


def _are_close(captured: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> bool:
    try:
        torch.testing.assert_close(captured, expected, rtol=_ROUNDING, atol=_ROUNDING, equal_nan=True)
    except AssertionError:
        return False
    return True
