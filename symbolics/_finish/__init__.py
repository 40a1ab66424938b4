"""The Finish stage: passes over the whole file, after either exporter has made it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import onnx

from onnxscript_ops._interface import Export, guards

from .kernels import warn_of_missing_kernels
from .old_opsets import refuse_at_an_old_opset
from .protos import Survey, without_weights
from .rewrites import needed_rewrites
from .runtime_limits import check_runtime_limits
from .validity import check_validity

if TYPE_CHECKING:
    import onnx_ir as ir


def finish(model: ir.Model | onnx.ModelProto, export: Export) -> onnx.ModelProto | None:
    """An onnx-ir model is changed in place. For a proto a new one is returned, unless there was nothing to finish."""
    # onnx-ir takes a second to import, which most TorchScript exports are spared.
    if isinstance(model, onnx.ModelProto):
        survey = Survey(without_weights(model))
    else:
        from .file import survey_of

        survey = survey_of(model)
    guards.require_survival((node.name for node in survey.nodes), export)
    refuse_at_an_old_opset(survey, export)

    finished = None
    survey.is_a_draft = survey.has_draws
    rewrites = needed_rewrites(survey, export)
    if survey.has_draws or export.size_checks or rewrites:
        from .passes import run_passes

        finished, survey = run_passes(model, export, survey, rewrites)
    if export.is_standard_onnx:
        check_file(survey, export)
    return finished


def check_file(survey: Survey, export: Export) -> None:
    """Warn of what will not load, and refuse what the target would get wrong."""
    if not check_validity(survey, export):
        return
    if export.settings.runtime:
        check_runtime_limits(survey, export)
    else:
        warn_of_missing_kernels(survey, export)
