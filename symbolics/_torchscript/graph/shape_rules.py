"""The shapes that the commonest operators give.

torch's own rules for these are written in Python. They take a millisecond each, and first import sympy and dynamo.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch

from .. import private_torch

Rule = Callable[..., Sequence[int]]  # takes the operator's arguments


def rule_for(node: torch.Node) -> Rule | None:
    name = node.kind().removeprefix("aten::")
    if name in _RULES:
        return _RULES[name]
    if node.outputsSize() == 1 and private_torch.is_pointwise(node):
        return _broadcast
    return None


def _like_the_input(x: torch.Tensor, *_: object) -> Sequence[int]:
    return x.shape


def _broadcast(*arguments: object) -> Sequence[int]:
    return np.broadcast_shapes(*(each.shape for each in arguments if isinstance(each, torch.Tensor)))


def _linear(x: torch.Tensor, weight: torch.Tensor, *_: object) -> Sequence[int]:
    _require(x.shape[-1] == weight.shape[-1])
    return [*x.shape[:-1], *weight.shape[:-1]]


def _matmul(left: torch.Tensor, right: torch.Tensor) -> Sequence[int]:
    _require(left.shape[-1] == right.shape[-2:][0])
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    return [*batch, *left.shape[-2:-1], *right.shape[1:][-1:]]


def _attention(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *_: object) -> Sequence[int]:
    batch = np.broadcast_shapes(query.shape[:-3], key.shape[:-3])
    heads = [max(sizes) for sizes in zip(query.shape[-3:-2], key.shape[-3:-2])]
    _require(query.dim() == key.dim())
    return [*batch, *heads, query.shape[-2], value.shape[-1]]


def _cat(parts: Sequence[torch.Tensor], dim: int) -> Sequence[int]:
    shapes = [list(each.shape) for each in parts]
    length = sum(shape.pop(dim) for shape in shapes)
    _require(all(shape == shapes[0] for shape in shapes))
    shapes[0].insert(dim % parts[0].dim(), length)
    return shapes[0]


def _require(holds: bool) -> None:
    if not holds:
        raise ValueError("the shapes do not fit")


_KEEP_THE_SHAPE = [
    *"softmax log_softmax dropout gelu silu triu tril cumsum".split(),
    *"layer_norm group_norm instance_norm batch_norm rms_norm".split(),
]
_RULES: dict[str, Rule] = {
    "masked_fill": _broadcast,
    "rsub": _broadcast,
    "matmul": _matmul,
    "bmm": _matmul,
    "mm": _matmul,
    "linear": _linear,
    "scaled_dot_product_attention": _attention,
    "cat": _cat,
}
_RULES.update(dict.fromkeys(_KEEP_THE_SHAPE, _like_the_input))
