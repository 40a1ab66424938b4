"""A file that computes in 16 bits where its source does not, as after a float16 converter."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch

from onnxscript_ops._interface import structure

from .calls import Call
from .eager import Eager
from .file import OnnxFile
from .modes import dispatching_to
from .values import SIXTEEN_BIT


def coarsest(dtypes: set[torch.dtype]) -> torch.dtype | None:
    """Of those of 16 bits."""
    return next((dtype for dtype in SIXTEEN_BIT if dtype in dtypes), None)


def precision_beside_a_model(file: OnnxFile, eager: Eager, call: Call) -> torch.dtype | None:
    """The 16-bit dtype that only the file computes in, if any."""
    if coarsest(file.computed_dtypes) is None:
        return None
    used = {tensor.dtype for tensor in (*call.tensors(), *eager.parameters())}

    def note_dtypes(operator: Callable[..., Any], args: tuple, kwargs: dict[str, object]) -> object:
        result = operator(*args, **kwargs)
        used.update(leaf.item.dtype for leaf in structure.tensors_in(result))
        return result

    if coarsest(file.computed_dtypes - used) is not None:
        with contextlib.suppress(RuntimeError):  # as for torch.cond, which takes no such mode
            eager.run(call, dispatching_to(note_dtypes))
    return coarsest(file.computed_dtypes - used)


def note_on(precision: torch.dtype) -> str:
    name = str(precision).removeprefix("torch.")
    return f"The file computes in {name} and its source does not, so the tolerance is that of {name}."
