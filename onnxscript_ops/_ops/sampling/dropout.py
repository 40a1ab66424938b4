"""Coin flips, and the layers that flip them while they are on."""

from __future__ import annotations

from typing import Any

import torch

from ..._core.builder import Builder, work_dtype
from ..._core.registry import TORCHSCRIPT, samples
from ..._core.value import Operand, Value
from . import primitives
from .dtypes import draw_dtype

# The value that SELU saturates at, which alpha dropout gives to a dropped unit.
_SELU_FLOOR = -1.7580993408473766


def _flip(b: Builder, template: Value, chance: Operand) -> Value:
    return primitives.uniform(b, template) < b.cast_operand(chance, torch.float32)


def _bernoulli_fault(b: Builder, p: Operand | None = None) -> str | None:
    if b.opset < 11 and p is None:  # where stock compares a uniform draw, as we would
        return None
    return "ONNX Runtime's Bernoulli is inverted, and optimizers merge or freeze it"


@samples(
    "bernoulli",
    "bernoulli.Tensor",
    "bernoulli.p",
    "bernoulli_.Tensor",
    "bernoulli_.float",
    fault=_bernoulli_fault,
)
def bernoulli(b: Builder, self: Value, p: Operand | None = None) -> Value:
    chance = self if p is None else p
    return b.cast(_flip(b, primitives.template_like(b, self), chance), draw_dtype(b, None, self))


def _dropout_fault(b: Builder, p: Operand, train: Any) -> str | None:
    if p == 0 and train is not False and b.export.settings.runtime and "attention" not in b.name:
        return "the target runtime has no Dropout in training mode"
    return None if train is False or p == 0 else "ONNX Runtime deletes a Dropout that is on"


def _drops(p: Any, train: Any) -> bool:
    """Eager draws nothing where the outcome is certain."""
    return train is not False and p not in (0, 1)


def _switch(b: Builder, flag: Value) -> Value:
    """A flag that turns a draw on or off at run time."""
    if b.export.settings.noise != "runtime":
        raise b.refuse("whether it draws is decided at run time", "Pass True or False, or put the call in an `if`")
    return b.cast(flag, torch.bool)


def _rate(b: Builder, p: Operand, train: Any, work: torch.dtype) -> Operand:
    p = b.cast_operand(p, work)
    if isinstance(train, Value):
        return b.cast(_switch(b, train), work) * p
    return 0.0 if train is False else p


def _nonzero(b: Builder, keep: Operand) -> Operand:
    """When everything is dropped, any finite scale will do."""
    if isinstance(keep, Value):
        return b.where(keep > 0.0, keep, 1.0)
    return keep or 1.0


def _keep(b: Builder, template: Value, chance: Operand) -> Value:
    if chance in (0, 1):
        return b.full(b.shape(template), chance, torch.bool)
    return _flip(b, template, chance)


def _drop(b: Builder, x: Value, template: Value, p: Operand, train: Any) -> tuple[Value, Value]:
    work = work_dtype(x.dtype)
    keep = 1.0 - _rate(b, p, train, work)
    mask = _keep(b, template, keep)
    return b.cast_like(b.cast(x, work) * (b.cast(mask, work) / _nonzero(b, keep)), x), mask


def _alpha_drop(b: Builder, x: Value, template: Value, p: Operand, train: Any) -> Value:
    work = work_dtype(x.dtype)
    given = _rate(b, p, train, work)
    rate = b.cast(given, work)
    keep = 1.0 - rate
    kept = b.where(_keep(b, template, 1.0 - given), b.cast(x, work), _SELU_FLOOR)
    spread = b.sqrt((rate * _SELU_FLOOR**2 + 1.0) * _nonzero(b, keep))
    return b.cast_like((kept - rate * _SELU_FLOOR) / spread, x)


def _channel_template(b: Builder, x: Value) -> Value:
    if x.rank is not None:
        return primitives.template_of_size(b, [b.size(x, 0), b.size(x, 1), *[1] * (x.rank - 2)])
    ones = b.full(b.op("Shape", b.vector(b.shape(x, 2))), 1, torch.int64)
    return primitives.template_of_size(b, b.vector(b.shape(x, 0, 2), ones))


@samples("native_dropout", fault=_dropout_fault, draws=_drops)
def native_dropout(b: Builder, input: Value, p: Operand, train: Any) -> tuple[Value, Value]:
    return _drop(b, input, primitives.template_like(b, input), p, train)


@samples("dropout", fault=_dropout_fault, draws=_drops)
def dropout(b: Builder, input: Value, p: Operand, train: Any) -> Value:
    return native_dropout(b, input, p, train)[0]


# torch.export turns these three into bernoulli itself.


@samples("feature_dropout", fault=_dropout_fault, draws=_drops, only=TORCHSCRIPT)
def feature_dropout(b: Builder, input: Value, p: Operand, train: Any) -> Value:
    return _drop(b, input, _channel_template(b, input), p, train)[0]


@samples("alpha_dropout", fault=_dropout_fault, draws=_drops, only=TORCHSCRIPT)
def alpha_dropout(b: Builder, input: Value, p: Operand, train: Any) -> Value:
    return _alpha_drop(b, input, primitives.template_like(b, input), p, train)


@samples("feature_alpha_dropout", fault=_dropout_fault, draws=_drops, only=TORCHSCRIPT)
def feature_alpha_dropout(b: Builder, input: Value, p: Operand, train: Any) -> Value:
    return _alpha_drop(b, input, _channel_template(b, input), p, train)


def _is_training(training: Any) -> bool:
    return training is not False


def _rrelu_fault(b: Builder, training: Any) -> str | None:
    return None if training is False else "stock's slopes are not independent draws"


@samples("rrelu", fault=_rrelu_fault, draws=_is_training, only=TORCHSCRIPT)
def rrelu(b: Builder, self: Value, lower: Operand, upper: Operand, training: Any) -> Value:
    return rrelu_with_noise(b, self, lower, upper, training)[0]


@samples("rrelu_with_noise", "rrelu_with_noise_functional", fault=_rrelu_fault, draws=_is_training)
def rrelu_with_noise(
    b: Builder, self: Value, lower: Operand, upper: Operand, training: Any, noise: Value | None = None
) -> tuple[Value, Value]:
    if training is False and not isinstance(lower, Value) and not isinstance(upper, Value):
        return b.op("LeakyRelu", self, alpha=(lower + upper) / 2), noise or self
    work = work_dtype(self.dtype)
    x = b.cast(self, work)
    low = b.cast_operand(lower, work)
    high = b.cast_operand(upper, work)
    place = primitives.uniform(b, primitives.template_like(b, self), work)
    if training is not True:
        place = b.where(_switch(b, training), place, 0.5)
    slope = b.where(x > 0.0, 1.0, place * (high - low) + low)
    return b.cast_like(x * slope, self), b.cast_like(slope, self)


def _attention_fault(b: Builder, dropout_p: Operand) -> str | None:
    return _dropout_fault(b, dropout_p, True)


@samples("scaled_dot_product_attention", fault=_attention_fault, draws=lambda dropout_p: _drops(dropout_p, True))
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
    work = work_dtype(query.dtype)
    rank = b.rank(key)
    keys = b.cast(key, work)
    values = b.cast(value, work)
    if enable_gqa:
        heads = b.size(query, -3)
        keys, values = (b.gather(x, b.arange(heads) // (heads // b.size(x, -3)), -3) for x in (keys, values))
    if scale is None:
        scale = 1.0 / b.sqrt(b.cast(b.size(query, -1), work))
    keys = b.transpose(keys, [*range(rank - 2), rank - 1, rank - 2])
    scores = b.op("MatMul", b.cast(query, work) * b.cast_operand(scale, work), keys)

    if is_causal is not False:
        future = b.unsqueeze(b.arange(b.size(query, -2)), [1]) < b.arange(b.size(key, -2))
        if isinstance(is_causal, Value):
            future = future & is_causal
        scores = b.where(future, -torch.inf, scores)
    if attn_mask is not None:
        boolean = attn_mask.dtype == torch.bool
        if boolean:
            scores = b.where(attn_mask, scores, -torch.inf)
        else:
            scores = scores + b.cast(attn_mask, work)
    weights = b.op("Softmax", scores, axis=-1)
    if attn_mask is not None:  # a row that is masked whole attends to nothing
        weights = b.where(b.reduce("Max", scores, [-1], keep=True) < torch.finfo(work).min, 0.0, weights)
    if dropout_p != 0:
        weights = _drop(b, weights, weights, dropout_p, True)[0]
    return b.cast_like(b.op("MatMul", weights, values), query)
