"""Coin flips, and the layers that flip them while they are on."""

from __future__ import annotations

from typing import Any

import torch

from .._builder import Builder, work_dtype
from .._table import TORCHSCRIPT, always, lowers
from .._value import Operand, Value
from . import primitives
from .dtypes import draw_dtype

# The value that SELU saturates at, which alpha dropout gives to a dropped unit.
_SELU_FLOOR = -1.7580993408473766


def _flip(b: Builder, donor: Value, chance: Operand) -> Value:
    return primitives.uniform(b, donor) < b.cast_operand(chance, torch.float32)


@lowers(
    "bernoulli",
    "bernoulli.Tensor",
    "bernoulli.p",
    "bernoulli_.Tensor",
    "bernoulli_.float",
    fault=always("ONNX Runtime's Bernoulli is inverted, and optimizers merge or freeze it"),
)
def bernoulli(b: Builder, self: Value, p: Operand | None = None) -> Value:
    return b.cast(_flip(b, primitives.donor_like(b, self), self if p is None else p), draw_dtype(b, None, self))


def _dropout_fault(b: Builder, p: Operand, train: Any) -> str | None:
    return None if train is False or p == 0 else "ONNX Runtime deletes a Dropout that is on"


def _rate(b: Builder, p: Operand, train: Any, work: torch.dtype) -> Operand:
    p = b.cast_operand(p, work)
    if isinstance(train, Value):
        return b.cast(train, work) * p
    return 0.0 if train is False else p


def _nonzero(b: Builder, keep: Operand) -> Operand:
    """When everything is dropped, any finite scale will do."""
    return b.where(keep > 0.0, keep, 1.0) if isinstance(keep, Value) else keep or 1.0


def _drop(b: Builder, x: Value, donor: Value, p: Operand, train: Any) -> tuple[Value, Value]:
    work = work_dtype(x.dtype)
    keep = 1.0 - _rate(b, p, train, work)
    mask = _flip(b, donor, keep)
    return b.cast_like(b.cast(x, work) * (b.cast(mask, work) / _nonzero(b, keep)), x), mask


def _alpha_drop(b: Builder, x: Value, donor: Value, p: Operand, train: Any) -> Value:
    work = work_dtype(x.dtype)
    rate = b.cast(_rate(b, p, train, work), work)
    keep = 1.0 - rate
    kept = b.where(_flip(b, donor, keep), b.cast(x, work), _SELU_FLOOR)
    spread = b.sqrt((rate * _SELU_FLOOR**2 + 1.0) * _nonzero(b, keep))
    return b.cast_like((kept - rate * _SELU_FLOOR) / spread, x)


def _channel_donor(b: Builder, x: Value) -> Value:
    if x.rank is not None:
        return primitives.donor_of_size(b, [b.size(x, 0), b.size(x, 1), *[1] * (x.rank - 2)])
    ones = b.full(b.op("Shape", b.vector(b.shape(x, 2))), 1, torch.int64)
    return primitives.donor_of_size(b, b.vector(b.shape(x, 0, 2), ones))


@lowers("native_dropout", fault=_dropout_fault)
def native_dropout(b: Builder, input: Value, p: Operand, train: Any) -> tuple[Value, Value]:
    return _drop(b, input, primitives.donor_like(b, input), p, train)


@lowers("dropout", fault=_dropout_fault)
def dropout(b: Builder, input: Value, p: Operand, train: Any) -> Value:
    return native_dropout(b, input, p, train)[0]


# torch.export turns these three into bernoulli itself.


@lowers("feature_dropout", fault=_dropout_fault, only=TORCHSCRIPT)
def feature_dropout(b: Builder, input: Value, p: Operand, train: Any) -> Value:
    return _drop(b, input, _channel_donor(b, input), p, train)[0]


@lowers("alpha_dropout", fault=_dropout_fault, only=TORCHSCRIPT)
def alpha_dropout(b: Builder, input: Value, p: Operand, train: Any) -> Value:
    return _alpha_drop(b, input, primitives.donor_like(b, input), p, train)


@lowers("feature_alpha_dropout", fault=_dropout_fault, only=TORCHSCRIPT)
def feature_alpha_dropout(b: Builder, input: Value, p: Operand, train: Any) -> Value:
    return _alpha_drop(b, input, _channel_donor(b, input), p, train)


def _rrelu_fault(b: Builder, training: Any) -> str | None:
    return None if training is False else "stock's slopes are not independent draws"


@lowers("rrelu", fault=_rrelu_fault, only=TORCHSCRIPT)
def rrelu(b: Builder, self: Value, lower: Operand, upper: Operand, training: Any) -> Value:
    return rrelu_with_noise(b, self, lower, upper, training)[0]


@lowers("rrelu_with_noise_functional", fault=_rrelu_fault)
def rrelu_with_noise(
    b: Builder, self: Value, lower: Operand, upper: Operand, training: Any, noise: Value | None = None
) -> tuple[Value, Value]:
    if training is False and not isinstance(lower, Value) and not isinstance(upper, Value):
        return b.op("LeakyRelu", self, alpha=(lower + upper) / 2), noise or self
    work = work_dtype(self.dtype)
    x, low, high = b.cast(self, work), b.cast_operand(lower, work), b.cast_operand(upper, work)
    place = primitives.uniform(b, primitives.donor_like(b, self), work)
    if training is not True:
        place = b.where(b.cast(training, torch.bool), place, 0.5)
    slope = b.where(x > 0.0, 1.0, place * (high - low) + low)
    return b.cast_like(x * slope, self), b.cast_like(slope, self)


def _attention_fault(b: Builder, dropout_p: Operand) -> str | None:
    return _dropout_fault(b, dropout_p, True)


@lowers("scaled_dot_product_attention", fault=_attention_fault)
def attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None,
    dropout_p: Operand,
    is_causal: Any,
    scale: Operand | None = None,
    enable_gqa: bool = False,
) -> Value:
    work, rank = work_dtype(query.dtype), b.rank(key)
    keys, values = b.cast(key, work), b.cast(value, work)
    if enable_gqa:
        heads = b.size(query, -3)
        keys, values = (b.gather(x, b.arange(heads) // (heads // b.size(x, -3)), -3) for x in (keys, values))
    if scale is None:
        scale = 1.0 / b.sqrt(b.cast(b.size(query, -1), work))
    keys = b.transpose(keys, [*range(rank - 2), rank - 1, rank - 2])
    scores = b.op("MatMul", b.cast(query, work) * b.cast_operand(scale, work), keys)

    if is_causal is not False:
        future = b.unsqueeze(b.arange(b.size(query, -2)), [1]) < b.arange(b.size(key, -2))
        scores = b.where(future & is_causal if isinstance(is_causal, Value) else future, -torch.inf, scores)
    if attn_mask is not None:
        boolean = attn_mask.dtype == torch.bool
        scores = b.where(attn_mask, scores, -torch.inf) if boolean else scores + b.cast(attn_mask, work)
    weights = b.op("Softmax", scores, axis=-1)
    if attn_mask is not None:  # a row that is masked whole attends to nothing
        weights = b.where(b.reduce("Max", scores, [-1], keep=True) < torch.finfo(work).min, 0.0, weights)
    if dropout_p != 0:
        weights = _drop(b, weights, weights, dropout_p, True)[0]
    return b.cast_like(b.op("MatMul", weights, values), query)
