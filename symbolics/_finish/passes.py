"""Which passes run on a file, and in what order."""

from __future__ import annotations

from collections.abc import Callable

import onnx
import onnx_ir as ir

from onnxscript_ops._interface import LOWEST_OPSET, Export, Settings

from .anchors import tie_draws_to_an_input
from .bfloat16 import widen_bfloat16
from .falling_ranges import hide_falling_ranges
from .fast_normal import use_box_muller
from .file import File, outline_of
from .functions import give_each_call_its_function, inline_functions_that_draw
from .independence import separate_draws
from .known_sequences import unpack_known_sequences
from .late_opsets import warn_of_a_late_opset
from .noise_inputs import take_noise_as_inputs
from .padded_pools import count_the_padding
from .protos import Survey
from .record import record_draws
from .runtime_draws import check_the_seed, draw_in_float32, give_draws_an_axis, redraw_against_folding
from .scans import scan_over_groups
from .seed_input import compute_noise_from_a_seed
from .seeds import seed_draws
from .size_checks import check_sizes
from .vector_extremes import lift_vector_extremes
from .wider_types import widen

Pass = Callable[[File], None]


def run_passes(
    given: ir.Model | onnx.ModelProto, export: Export, survey: Survey
) -> tuple[onnx.ModelProto | None, onnx.ModelProto]:
    """Returns the new proto if one was given and has changed, and an outline of the finished file."""
    file = File(given if isinstance(given, ir.Model) else ir.serde.deserialize_model(given), export, survey)
    from_opset_11 = (
        (lift_vector_extremes, unpack_known_sequences, scan_over_groups) if file.opset >= LOWEST_OPSET else ()
    )
    for rewrite in (widen, widen_bfloat16, hide_falling_ranges, count_the_padding, *from_opset_11, check_sizes):
        rewrite(file)
    if survey.has_draws:
        keeps_calls = export.settings.noise == "runtime" and export.settings.runtime is None
        (give_each_call_its_function if keeps_calls else inline_functions_that_draw)(file)
        file.find_draws()
        for each in _passes(export.settings, file.opset):
            each(file)
    is_new = file.model is not given and (file.has_changed or survey.has_draws)
    file.tidy()
    return ir.serde.serialize_model(file.model) if is_new else None, outline_of(file.model)


def _passes(settings: Settings, opset: int) -> list[Pass]:
    if settings.noise != "runtime":
        source = compute_noise_from_a_seed if settings.noise == "seed" else take_noise_as_inputs
        return [check_the_seed, record_draws, source]
    if opset < LOWEST_OPSET:
        return [separate_draws] if settings.seed is None else [seed_draws]
    streams = separate_draws if settings.seed is None else seed_draws
    if (runtime := settings.runtime) is None:
        return [record_draws, warn_of_a_late_opset, tie_draws_to_an_input, use_box_muller, streams]
    streams = redraw_against_folding if runtime.folds_draws else streams
    forms = [draw_in_float32, give_draws_an_axis, tie_draws_to_an_input, streams]
    return [check_the_seed, record_draws, warn_of_a_late_opset, *forms]
