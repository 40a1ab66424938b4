"""The Finish stage: passes over the whole file, after either exporter has made it."""

from __future__ import annotations

from collections.abc import Callable

import onnx
import onnx_ir as ir

from onnxscript_ops._interface import Export, Settings

from . import protos
from .anchors import tie_draws_to_an_input
from .fast_normal import use_box_muller
from .file import File, is_random
from .functions import give_each_call_its_function, inline_functions_that_draw
from .independence import separate_draws
from .kernels import warn_without_kernels
from .noise_inputs import take_noise_as_inputs
from .record import record_draws
from .seed_input import compute_noise_from_a_seed
from .seeds import seed_draws
from .validity import warn_if_invalid

Pass = Callable[[File], None]
_LOWEST_OPSET = 11


def finish(model: ir.Model | onnx.ModelProto, export: Export) -> onnx.ModelProto | None:
    """An onnx-ir model is changed in place. For a proto a new one is returned, unless there was nothing to finish."""
    if isinstance(model, ir.Model):
        _run_passes(model, export)
        warn_if_invalid(protos.outline_of(model), export)
        return None
    finished = None
    if any(is_random(node) for node in protos.all_nodes(model)):
        loaded = ir.serde.deserialize_model(model)
        _run_passes(loaded, export)
        finished = ir.serde.serialize_model(loaded)
    warn_if_invalid(protos.without_weights(finished or model), export)
    return finished


def _run_passes(model: ir.Model, export: Export) -> None:
    graphs = (model.graph, *model.functions.values())
    if not any(is_random(node) for graph in graphs for node in ir.traversal.RecursiveGraphIterator(graph)):
        return
    file = File(model, export)
    (give_each_call_its_function if export.settings.noise == "runtime" else inline_functions_that_draw)(file)
    file.find_draws()
    for each in _passes(export.settings, file.opset):
        each(file)
    file.tidy()


def _passes(settings: Settings, opset: int) -> list[Pass]:
    if settings.noise != "runtime":
        return [record_draws, compute_noise_from_a_seed if settings.noise == "seed" else take_noise_as_inputs]
    if opset < _LOWEST_OPSET:
        return [] if settings.seed is None else [seed_draws]
    streams = separate_draws if settings.seed is None else seed_draws
    return [record_draws, warn_without_kernels, tie_draws_to_an_input, use_box_muller, streams]
