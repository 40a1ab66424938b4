"""The passes that mend single nodes, in the order in which they run."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, NamedTuple

from onnxscript_ops._interface import LOWEST_OPSET, Export

from . import (
    bfloat16,
    empty_means,
    falling_ranges,
    false_norms,
    known_sequences,
    padded_maxima,
    padded_pools,
    real_bins,
    reciprocals,
    scans,
    signal_axes,
    stale_casts,
    vector_extremes,
    wider_types,
)
from .kernels import runs_already
from .protos import Survey

if TYPE_CHECKING:
    from .file import File


class Rewrite(NamedTuple):
    """`find` gives the first output's name of each node that needs it, and `apply` takes those names."""

    find: Callable[[Survey], Collection[str]]
    apply: Callable[[File, Collection[str]], None]
    reason: str


Needed = dict[Rewrite, Collection[str]]

_WIDER_TYPES = Rewrite(wider_types.find, wider_types.widen, "ONNX Runtime has no kernel for its dtype")
_BFLOAT16 = Rewrite(bfloat16.find, bfloat16.widen, "ONNX Runtime has no kernel for bfloat16")
_FALLING_RANGES = Rewrite(falling_ranges.find, falling_ranges.hide, "ONNX Runtime would turn it into a wrong Slice")
_PADDED_POOLS = Rewrite(padded_pools.find, padded_pools.count_the_padding, "ONNX Runtime 1.19 would drop its padding")
_PADDED_MAXIMA = Rewrite(
    padded_maxima.find, padded_maxima.pad_with_a_negative_zero, "ONNX Runtime before 1.32 would drop its zeros"
)
_RECIPROCALS = Rewrite(reciprocals.find, reciprocals.hide, "ONNX Runtime would fuse it wrongly into a product")
_FALSE_NORMS = Rewrite(false_norms.find, false_norms.use_a_power, "ONNX Runtime would take it for part of a norm")
_VECTOR_EXTREMES = Rewrite(vector_extremes.find, vector_extremes.lift, "TensorRT rejects it at rank 1")
_SEQUENCES = Rewrite(known_sequences.find, known_sequences.unpack, "few runtimes have Sequence operators")
_STALE_CASTS = Rewrite(stale_casts.find, stale_casts.cast_to_float16, "a float16 converter has overlooked it")
_REAL_BINS = Rewrite(real_bins.find, real_bins.make_exact, "its rounding would turn a phase of pi into -pi")
_EMPTY_MEANS = Rewrite(empty_means.find, empty_means.give_nan, "a runtime would give 0 for the mean of nothing")
_SIGNAL_AXES = Rewrite(signal_axes.find, signal_axes.add_the_last, "ONNX requires a signal of rank 3")
_SCANS = Rewrite(scans.find, scans.turn_into_scans, "a Scan takes half the memory")


def needed_rewrites(survey: Survey, export: Export) -> Needed:
    """The rewrites that this file needs, each with the names of the values that it applies to."""
    needed: Needed = {}
    for rewrite in _candidates(survey, export):
        names = rewrite.find(survey)
        if rewrite is _WIDER_TYPES and export.is_a_repair:
            names = {name for name in names if not runs_already(survey, survey.makers[name])}
        if names:
            needed[rewrite] = names
    return needed


def _candidates(survey: Survey, export: Export) -> list[Rewrite]:
    """An export is made portable as well. A repair leaves alone what its target runs."""
    has_a_runtime = export.settings.runtime is not None
    candidates = [_WIDER_TYPES]
    if export.is_a_repair:
        candidates.append(_STALE_CASTS)
    if not has_a_runtime:
        candidates += [_RECIPROCALS, _FALSE_NORMS, _BFLOAT16]
    candidates += [_FALLING_RANGES, _PADDED_POOLS, _PADDED_MAXIMA]
    if survey.opset < LOWEST_OPSET:
        return candidates
    if has_a_runtime or not export.is_a_repair:
        candidates += [_VECTOR_EXTREMES, _SEQUENCES]
    if not export.is_a_repair:
        candidates += [_SIGNAL_AXES, _REAL_BINS, _EMPTY_MEANS, _SCANS]
    return candidates
