"""Exporting a traced model that has several paths: the exporter converts each, and the join is finished and saved."""

from __future__ import annotations

import dataclasses
import io
from collections.abc import Callable, Mapping
from typing import Any

from onnxscript_ops._interface import PathFile, Paths

from . import private_torch
from .attempt import Attempt, PathConversion
from .graph import loop_markers
from .trace import paths
from .trace.paths import Trace


def export(found: Paths[Trace], attempt: Attempt, given: Mapping[str, Any], run: Callable[..., object]) -> object:
    """`given` are the exporter's arguments. `run` calls it for an attempt, with some of those changed."""
    stored_names = private_torch.stored_names(given["model"])
    locators: list[Callable[[str], str]] = []

    def convert(trace: Trace) -> PathFile:
        path = PathConversion(trace, found.conditions_of(trace))
        file = io.BytesIO()
        # Otherwise the exporter merges weights that happen to be equal, in another way on each path.
        options = {"export_params": True, "keep_initializers_as_inputs": True, "export_modules_as_functions": False}
        with private_torch.without_graph_dumps():
            run(dataclasses.replace(attempt, path=path), f=file, verbose=False, **options)
        locators.append(attempt.export.locate)
        if trace is not found.example and attempt.export.is_standard_onnx:
            _require_validity(file.getvalue())
        converted = paths.path_file(trace, file.getvalue(), path.weights, path.named_places, stored_names)
        loop_markers.cut(converted.model, attempt.export)
        return converted

    model = found.join(convert)
    attempt.export.locate = locators[0]  # the example's values keep their names
    attempt.finish(model, attempt.export)
    paths.save(model, given["f"], given.get("export_params", True), bool(given.get("keep_initializers_as_inputs")))
    return found.example.captured.results


def _require_validity(file: bytes) -> None:
    """An invalid side would keep the whole file from loading, so it is better left to a guard."""
    import onnx

    from .._finish import wider_types
    from .._finish.protos import Survey
    from .._finish.validity import require_validity

    survey = Survey(onnx.load_from_string(file))
    if not wider_types.find(survey):  # which Finish will mend
        require_validity(survey)
