"""The Finish stage: passes over the whole file, after either exporter has made it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import onnx

from onnxscript_ops._interface import Export

from . import protos
from .guards import check_guards
from .kernels import warn_of_missing_kernels
from .known_sequences import has_sequences
from .runtime_limits import warn_of_runtime_limits
from .validity import check_validity
from .vector_extremes import vector_extremes
from .wider_types import narrow_nodes


def finish(model: Any, export: Export, whole: Callable[[], Any] | None = None) -> onnx.ModelProto | None:
    """An onnx-ir model is changed in place. For a proto a new one is returned, unless there was nothing to finish."""
    if isinstance(model, onnx.ModelProto):
        outline = protos.without_weights(model)
    else:
        from .file import outline_of

        outline = outline_of(model)
    survey, finished = protos.Survey(outline), None
    check_guards(survey, export)
    if survey.has_draws or has_sequences(survey) or narrow_nodes(survey) or vector_extremes(survey):
        from .passes import run_passes  # onnx-ir takes a second to import, which most TorchScript exports are spared

        finished, outline = run_passes(whole() if whole else model, export, survey)
        survey = protos.Survey(outline)
    if export.is_standard_onnx and check_validity(survey, export):
        (warn_of_runtime_limits if export.settings.runtime else warn_of_missing_kernels)(survey, export)
    return finished
