"""Python's `math` on a dynamic size, as torch.export records it."""

from __future__ import annotations

import math

import torch

from .._core.builder import Builder
from .._core.registry import DYNAMO, lowers
from .._core.value import Value

_FUNCTIONS = "sqrt sin cos tan sinh cosh tanh asin acos atan".split()


@lowers(*(f"torch::_sym_{name}" for name in _FUNCTIONS), only=DYNAMO)
def function_of_a_size(b: Builder, a: Value) -> Value:
    return b.op(b.name.rpartition("_")[2].title(), as_float(b, a))


@lowers("torch::_sym_log2", only=DYNAMO)
def log2(b: Builder, a: Value) -> Value:
    """A power of two must give a whole number, since the result is often rounded."""
    x = as_float(b, a)
    logarithm = b.log(x) / math.log(2)
    whole = b.op("Round", logarithm)
    return b.where(b.op("Equal", b.op("Pow", 2.0, whole), x), whole, logarithm)


@lowers("torch::sym_float", only=DYNAMO)
def as_float(b: Builder, a: Value) -> Value:
    """The exporter declares Python's floats as float32."""
    return b.op("Cast", a, to=torch.float32)
