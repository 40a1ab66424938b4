"""The Finish stage: passes over the whole file, after either exporter has made it."""

from __future__ import annotations

from typing import Any

import onnx

from onnxscript_ops._interface import Export, guards

from . import protos
from .bfloat16 import bfloat16_nodes
from .falling_ranges import falling_ranges
from .kernels import warn_of_missing_kernels
from .known_sequences import has_sequences
from .old_opsets import refuse_at_an_old_opset
from .padded_pools import padded_pools
from .runtime_limits import check_runtime_limits
from .scans import loops_over_groups
from .validity import check_validity
from .vector_extremes import vector_extremes
from .wider_types import narrow_nodes


def finish(model: Any, export: Export) -> onnx.ModelProto | None:
    """An onnx-ir model is changed in place. For a proto a new one is returned, unless there was nothing to finish."""
    if isinstance(model, onnx.ModelProto):
        outline = protos.without_weights(model)
    else:
        from .file import outline_of

        outline = outline_of(model)
    survey, finished = protos.Survey(outline), None
    guards.require_survival((node.name for node in survey.nodes), export)
    refuse_at_an_old_opset(survey, export)
    searches = (
        has_sequences,
        narrow_nodes,
        vector_extremes,
        padded_pools,
        loops_over_groups,
        falling_ranges,
        bfloat16_nodes,
    )
    if survey.has_draws or export.size_checks or any(finds(survey) for finds in searches):
        from .passes import run_passes  # onnx-ir takes a second to import, which most TorchScript exports are spared

        finished, outline = run_passes(model, export, survey)
        survey = protos.Survey(outline)
    if export.is_standard_onnx and check_validity(survey, export):
        (check_runtime_limits if export.settings.runtime else warn_of_missing_kernels)(survey, export)
    return finished
