"""Which passes run on a file, and in what order."""

from __future__ import annotations

from collections.abc import Callable

import onnx
import onnx_ir as ir
import torch

from onnxscript_ops._interface import Export, Settings

from .anchors import tie_draws_to_an_input
from .fast_normal import use_box_muller
from .file import File, outline_of
from .functions import give_each_call_its_function, inline_functions_that_draw
from .independence import separate_draws
from .late_opsets import warn_of_a_late_opset
from .noise_inputs import take_noise_as_inputs
from .record import record_draws
from .seed_input import compute_noise_from_a_seed
from .seeds import seed_draws
from .wider_types import widen

Pass = Callable[[File], None]
_LOWEST_OPSET = 11


def run_passes(
    given: ir.Model | onnx.ModelProto, export: Export, draws: bool, narrow: dict[str, torch.dtype]
) -> tuple[onnx.ModelProto | None, onnx.ModelProto]:
    """Returns the new proto if one was given, and an outline of the finished file."""
    file = File(given if isinstance(given, ir.Model) else ir.serde.deserialize_model(given), export)
    widen(file, narrow)
    if draws:
        (give_each_call_its_function if export.settings.noise == "runtime" else inline_functions_that_draw)(file)
        file.find_draws()
        for each in _passes(export.settings, file.opset):
            each(file)
    file.tidy()
    return None if file.model is given else ir.serde.serialize_model(file.model), outline_of(file.model)


def _passes(settings: Settings, opset: int) -> list[Pass]:
    if settings.noise != "runtime":
        return [record_draws, compute_noise_from_a_seed if settings.noise == "seed" else take_noise_as_inputs]
    if opset < _LOWEST_OPSET:
        return [] if settings.seed is None else [seed_draws]
    streams = separate_draws if settings.seed is None else seed_draws
    return [record_draws, warn_of_a_late_opset, tie_draws_to_an_input, use_box_muller, streams]
