"""What each target runtime lacks, as found with TensorRT for RTX 1.7 and OpenVINO 2026.5."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch


@dataclass(frozen=True)
class Runtime:
    """Neither has float64: both compute it in float32 without a word."""

    name: str
    # Each with its way out. A form is an operator, one of its attributes, and a value of that.
    lacking_operators: Mapping[str, str]
    lacking_forms: Mapping[tuple[str, str, Any], str]
    # Those of the forms that it takes, and computes otherwise than ONNX says.
    ignored_forms: tuple[tuple[str, str, Any], ...] = ()
    lacking_dtypes: tuple[torch.dtype, ...] = ()
    constant_inputs: Mapping[tuple[str, int], str] = field(default_factory=dict)  # by position; others are ignored
    highest_ranks: Mapping[str, int] = field(default_factory=dict)
    largest_top_k: int | None = None
    exact_integer_bits: int = 63  # of a quotient or a remainder
    narrows_int64: bool = False  # to 32 bits
    honours_seeds: bool = True
    loops_change_shape: bool = True
    can_fail: bool = True  # at run time, where a guard tells it to
    folds_draws: bool = False  # into constants, where their shape is static; and its unseeded normal is not normal


_OUTSIDE = "Do that step outside the exported model"
_MASK = "Keep every element and use torch.where, so that no size depends on values"
_FULL_TENSORRT = "or use TensorRT 10, whose documentation lists this operator"
_LIST = "Give the list a length that is fixed at export, or export by tracing"
_BOTH_LACK = {
    **dict.fromkeys(("Bernoulli", "Multinomial"), "Leave that operator's translation to symbolics"),
    **dict.fromkeys(("Det", "MelWeightMatrix", "SequenceMap"), _OUTSIDE),
    **dict.fromkeys(("Optional", "OptionalGetElement", "OptionalHasElement"), "Use a tensor on every path"),
}
_SEQUENCES = "SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength".split()

TENSORRT = Runtime(
    "TensorRT for RTX",
    {
        **_BOTH_LACK,
        **dict.fromkeys((*_SEQUENCES, "ConcatFromSequence", "SplitToSequence"), _LIST),
        **dict.fromkeys(("Compress", "Unique"), _MASK),
        "NonZero": f"{_MASK}, {_FULL_TENSORRT}",
        **dict.fromkeys(("DeformConv", "NonMaxSuppression", "RoiAlign"), f"{_OUTSIDE}, {_FULL_TENSORRT}"),
        **dict.fromkeys("BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor".split(), "Use booleans, or // and %"),
        **dict.fromkeys(("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"), "Use log_softmax and gather"),
        **dict.fromkeys(("AffineGrid", "Col2Im", "DFT", "MaxUnpool"), _OUTSIDE),
        **dict.fromkeys("ConvInteger DynamicQuantizeLinear MatMulInteger QLinearConv QLinearMatMul".split(), _OUTSIDE),
    },
    {
        ("Resize", "antialias", 1): _OUTSIDE,
        ("BatchNormalization", "training_mode", 1): "Export the model in eval mode",
        **{
            (operator, "reduction", reduction): "Multiply by a one-hot matrix, or do that step outside the model"
            for operator in ("ScatterElements", "ScatterND")
            for reduction in (b"add", b"mul", b"max", b"min")
        },
    },
    lacking_dtypes=(torch.uint8, torch.int16),
    largest_top_k=3839,
    honours_seeds=False,
    loops_change_shape=False,
    can_fail=False,
)

OPENVINO = Runtime(
    "OpenVINO",
    {**_BOTH_LACK, "SplitToSequence": _LIST, "SequenceAt": _LIST},
    {
        ("Pad", "mode", b"wrap"): "Use opset_version=18",
        ("Resize", "antialias", 1): _OUTSIDE,
        ("DFT", "onesided", 1): "Take the full transform and slice it",
    },
    ignored_forms=(("Resize", "antialias", 1),),
    constant_inputs={("Pad", 2): "Pad with a constant, and write the value in with torch.where"},
    highest_ranks={"GridSample": 4},
    exact_integer_bits=24,
    narrows_int64=True,
    folds_draws=True,
)

RUNTIMES = {"tensorrt": TENSORRT, "openvino": OPENVINO}
