"""Python's `float`, `round` and `math.sqrt` of a dynamic size, as torch.export records them."""

from __future__ import annotations

import torch

from .._core.builder import Builder
from .._core.registry import DYNAMO, lowers
from .._core.value import Value


@lowers("torch::sym_float", only=DYNAMO)
def as_float(b: Builder, a: Value) -> Value:
    """The exporter declares Python's floats as float32."""
    return b.op("Cast", a, to=torch.float32)


@lowers("torch::_sym_sqrt", only=DYNAMO)
def square_root(b: Builder, a: Value) -> Value:
    return b.sqrt(as_float(b, a))


@lowers("builtins::round", only=DYNAMO)
def rounded(b: Builder, a: Value, b_: int | None) -> Value:
    """ONNX rounds a half to the even side, as Python does."""
    if b_ is not None:
        raise b.refuse("it rounds a size to some digits", "Multiply it by a power of ten first")
    number = a if a.dtype == torch.float64 else as_float(b, a)
    return b.op("Cast", b.op("Round", number), to=torch.int64)
