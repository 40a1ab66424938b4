"""Masked attention: a row that is hidden entirely, as in a left-padded batch, and a trace in half precision."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from ..._core.aten import torch_version
from ..._core.registry import DYNAMO, TORCHSCRIPT
from ..registry import formula

_BOOLEAN_IS_RIGHT_FROM = (2, 13)  # in a trace


def _fault(attn_mask: Tensor | None, dropout_p: float) -> str | None:
    """With dropout, our lowering runs."""
    is_wrong = attn_mask is not None and dropout_p == 0
    return "stock gives a row that is masked whole the mean of the values, or NaN" if is_wrong else None


def _row_fault_in_a_trace(attn_mask: Tensor | None, dropout_p: float) -> str | None:
    if _is_boolean(attn_mask) and torch_version() >= _BOOLEAN_IS_RIGHT_FROM:
        return None
    return _fault(attn_mask, dropout_p)


def _fault_in_a_trace(query: Tensor, attn_mask: Tensor | None, dropout_p: float, is_causal: bool) -> str | None:
    may_be_narrow = query.element_size() < 4 or torch.is_autocast_enabled(query.device.type)
    is_widened = may_be_narrow and (is_causal or _is_boolean(attn_mask)) and dropout_p == 0
    if is_widened:
        return "stock's mask makes float32 of the result, and of all that follows"
    return _row_fault_in_a_trace(attn_mask, dropout_p)


def _is_boolean(attn_mask: Tensor | None) -> bool:
    return attn_mask is not None and attn_mask.dtype == torch.bool


@formula("scaled_dot_product_attention", fault=_fault_in_a_trace, only=TORCHSCRIPT)
def attention_in_a_trace(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    if attn_mask is not None and _row_fault_in_a_trace(attn_mask, dropout_p=0):
        mixed = attention(query, key, value, attn_mask, is_causal, scale, enable_gqa)
    else:
        mixed = functional.scaled_dot_product_attention(
            query, key, value, attn_mask, is_causal=is_causal, scale=scale, enable_gqa=enable_gqa
        )
    if mixed.element_size() < 4:
        return mixed.to(mixed.dtype, copy=True)  # a Cast in the file
    return mixed


@formula("scaled_dot_product_attention", fault=_fault, only=DYNAMO)
def attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor, is_causal: bool, scale: float | None, enable_gqa: bool
) -> Tensor:
    """Stock's own nodes stay as they are, so that runtimes can still fuse them."""
    mixed = functional.scaled_dot_product_attention(
        query, key, value, attn_mask, is_causal=is_causal, scale=scale, enable_gqa=enable_gqa
    )
    if attn_mask.dtype == torch.bool:
        is_seen = attn_mask
    else:
        is_seen = attn_mask != -torch.inf
    return torch.where(is_seen.any(-1, keepdim=True), mixed, 0.0)
