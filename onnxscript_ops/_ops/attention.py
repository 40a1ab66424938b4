"""The fused operators that nn.MultiheadAttention and nn.TransformerEncoderLayer call when no gradient is needed."""

from __future__ import annotations

from typing import Any

import torch

from .._core.builder import Builder, work_dtype
from .._core.registry import TORCHSCRIPT, lowers
from .._core.value import Int, Operand, Value
from .axes import constant_flag
from .norms.layer import layer_norm
from .promotion import known_dtype

_PADDING_MASK = 1  # a mask type: [batch, keys], where the others broadcast against the scores as they are


def _linear(b: Builder, x: Value, weight: Value, bias: Value) -> Value:
    return b.op("MatMul", x, b.transpose(b.cast_like(weight, x), [1, 0])) + b.cast_like(bias, x)


@lowers("_native_multi_head_attention", only=TORCHSCRIPT)
def attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    embed_dim: Int,
    num_head: Int,
    qkv_weight: Value,
    qkv_bias: Value,
    proj_weight: Value,
    proj_bias: Value,
    mask: Value | None,
    average_attn_weights: Any,
    mask_type: Int | None,
) -> list[Value]:
    work = work_dtype(known_dtype(b, qkv_weight))
    width = embed_dim // num_head

    def heads(x: Value, part: int, order: list[int]) -> Value:
        weight, bias = (b.slice(each, 0, part * embed_dim, (part + 1) * embed_dim) for each in (qkv_weight, qkv_bias))
        return b.transpose(b.reshape(_linear(b, b.cast(x, work), weight, bias), [0, 0, -1, width]), order)

    scores = b.op("MatMul", heads(query, 0, [0, 2, 1, 3]) / b.sqrt(b.cast(width, work)), heads(key, 1, [0, 2, 3, 1]))
    if mask:
        hidden = b.cast(mask, torch.bool)
        if mask_type == _PADDING_MASK:
            hidden = b.unsqueeze(hidden, [1, 2])
        scores = b.where(hidden, -torch.inf, scores)
    weights = b.op("Softmax", scores, axis=3)
    mixed = b.transpose(b.op("MatMul", weights, heads(value, 2, [0, 2, 1, 3])), [0, 2, 1, 3])
    y = _linear(b, b.reshape(mixed, [0, 0, -1]), proj_weight, proj_bias)
    if constant_flag(b, average_attn_weights, "average_attn_weights"):
        weights = b.reduce("Mean", weights, [1])
    return [b.cast_like(each, qkv_weight) for each in (y, weights)]


@lowers("_transformer_encoder_layer_fwd", only=TORCHSCRIPT)
def encoder_layer(
    b: Builder,
    src: Value,
    embed_dim: Int,
    num_heads: Int,
    qkv_weight: Value,
    qkv_bias: Value,
    proj_weight: Value,
    proj_bias: Value,
    use_gelu: Any,
    norm_first: Any,
    eps: Operand,
    norm_weight_1: Value,
    norm_bias_1: Value,
    norm_weight_2: Value,
    norm_bias_2: Value,
    ffn_weight_1: Value,
    ffn_bias_1: Value,
    ffn_weight_2: Value,
    ffn_bias_2: Value,
    mask: Value | None,
    mask_type: Int | None,
) -> Value:
    def attend(x: Value) -> Value:
        projections = qkv_weight, qkv_bias, proj_weight, proj_bias
        return attention(b, x, x, x, embed_dim, num_heads, *projections, mask, False, mask_type)[0]

    def feed(x: Value) -> Value:
        x = _linear(b, x, ffn_weight_1, ffn_bias_1)
        if constant_flag(b, use_gelu, "use_gelu"):
            x = x * 0.5 * (b.op("Erf", x / 2**0.5) + 1.0)
        else:
            x = b.op("Relu", x)
        return _linear(b, x, ffn_weight_2, ffn_bias_2)

    x = b.cast_like(src, qkv_weight)
    for block, *norm in ((attend, norm_weight_1, norm_bias_1), (feed, norm_weight_2, norm_bias_2)):
        if constant_flag(b, norm_first, "norm_first"):
            x = x + block(layer_norm(b, x, [embed_dim], norm[0], norm[1], eps))
        else:
            x = layer_norm(b, x + block(x), [embed_dim], norm[0], norm[1], eps)
    return x
