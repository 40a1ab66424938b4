"""Which passes run on a file, and in what order."""

from __future__ import annotations

from collections.abc import Callable

import onnx
import onnx_ir as ir

from onnxscript_ops._interface import LOWEST_OPSET, Export, Settings

from .anchors import imply_the_dtype_of_normals, tie_draws_to_an_input
from .draws import find_draws
from .fast_normal import use_box_muller
from .file import File, survey_of
from .functions import give_each_call_its_function, inline_functions_that_draw
from .independence import separate_draws
from .late_opsets import warn_of_a_late_opset
from .noise_inputs import take_noise_as_inputs
from .protos import Survey
from .record import record_draws
from .rewrites import Needed
from .runtime_draws import check_the_seed, draw_in_float32, give_draws_an_axis, redraw_against_folding
from .seed_input import compute_noise_from_a_seed
from .seeds import seed_draws
from .size_checks import check_sizes

Pass = Callable[[File], None]


def run_passes(
    given: ir.Model | onnx.ModelProto, export: Export, survey: Survey, rewrites: Needed
) -> tuple[onnx.ModelProto | None, Survey]:
    """Returns the new proto if one was given and has changed, and a survey of the finished file."""
    is_a_proto = isinstance(given, onnx.ModelProto)
    if isinstance(given, onnx.ModelProto):
        model = ir.serde.deserialize_model(given)
    else:
        model = given
    file = File(model, export, survey)
    for rewrite, names in rewrites.items():
        rewrite.apply(file, names)
    check_sizes(file)
    if survey.has_draws:
        finish_draws(file)
    is_new = is_a_proto and (file.has_changed or survey.has_draws)
    file.tidy()
    if is_new:
        return ir.serde.serialize_model(model), survey_of(model)
    return None, survey_of(model)


def finish_draws(file: File) -> None:
    """Find the file's draws, and give them their noise as the settings ask."""
    settings = file.export.settings
    if settings.noise == "runtime" and settings.runtime is None:
        give_each_call_its_function(file)
    else:
        inline_functions_that_draw(file)
    find_draws(file)
    for run_pass in _passes_on_draws(settings, file.opset):
        run_pass(file)


def _passes_on_draws(settings: Settings, opset: int) -> list[Pass]:
    if settings.noise == "inputs":
        return [record_draws, take_noise_as_inputs]
    if settings.noise == "seed" and settings.runtime:
        return [record_draws, draw_in_float32, compute_noise_from_a_seed]
    if settings.noise == "seed":
        return [record_draws, compute_noise_from_a_seed]

    set_apart = separate_draws if settings.seed is None else seed_draws
    if opset < LOWEST_OPSET:
        return [set_apart]
    if settings.runtime is None:
        forms = [tie_draws_to_an_input, imply_the_dtype_of_normals, use_box_muller]
        return [record_draws, warn_of_a_late_opset, *forms, set_apart]
    if settings.runtime.folds_draws:
        set_apart = redraw_against_folding
    forms = [draw_in_float32, give_draws_an_axis, tie_draws_to_an_input]
    return [check_the_seed, record_draws, warn_of_a_late_opset, *forms, set_apart]
