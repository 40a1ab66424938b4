"""The Finish stage: passes over the whole file, after either exporter has made it."""

from __future__ import annotations

from typing import Any

import onnx

from onnxscript_ops._interface import Export

from . import protos
from .validity import warn_if_invalid
from .wider_types import narrow_nodes


def finish(model: Any, export: Export) -> onnx.ModelProto | None:
    """An onnx-ir model is changed in place. For a proto a new one is returned, unless there was nothing to finish."""
    if isinstance(model, onnx.ModelProto):
        outline = protos.without_weights(model)
    else:
        from .file import outline_of

        outline = outline_of(model)
    draws, narrow, finished = any(map(protos.is_random, protos.all_nodes(outline))), narrow_nodes(outline), None
    if draws or narrow:
        from .passes import run_passes  # onnx-ir takes a second to import, which most TorchScript exports are spared

        finished, outline = run_passes(model, export, draws, narrow)
    warn_if_invalid(outline, export)
    return finished
