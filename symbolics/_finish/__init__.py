"""The Finish stage: passes over the whole file, after either exporter has made it."""

from __future__ import annotations

from typing import Any

import onnx

from onnxscript_ops._interface import Export

from . import protos
from .kernels import warn_of_missing_kernels
from .validity import check_validity
from .wider_types import narrow_nodes


def finish(model: Any, export: Export) -> onnx.ModelProto | None:
    """An onnx-ir model is changed in place. For a proto a new one is returned, unless there was nothing to finish."""
    if isinstance(model, onnx.ModelProto):
        outline = protos.without_weights(model)
    else:
        from .file import outline_of

        outline = outline_of(model)
    types, finished = protos.inferred_types(outline), None
    draws, narrow = any(map(protos.is_random, protos.all_nodes(outline))), narrow_nodes(outline, types)
    if draws or narrow:
        from .passes import run_passes  # onnx-ir takes a second to import, which most TorchScript exports are spared

        finished, outline = run_passes(model, export, draws, narrow)
        types = protos.inferred_types(outline)
    if export.is_standard_onnx and check_validity(outline, export):
        warn_of_missing_kernels(outline, types, export)
    return finished
