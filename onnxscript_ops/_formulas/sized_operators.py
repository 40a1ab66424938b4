"""Copies of aten operators, in the `symbolics` namespace, that take symbolic sizes where aten takes plain integers.

Each shares the lowering of its original. The fused quantizer has a copy too, which does not write to its buffers.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._core.aten import schema_of

AXES = (1, 2, 3)
FUSED_QUANTIZER = "fused_moving_avg_obs_fake_quant"
_EVERY_DEVICE = "CompositeExplicitAutograd"


def operator(name: str) -> Any:
    define()
    return getattr(torch.ops.symbolics, name)


def per_axis(axes: int, sizes: Any) -> list[Any]:
    sizes = list(sizes) if isinstance(sizes, (list, tuple)) else [sizes]
    return sizes * axes if len(sizes) == 1 else sizes


def window(axes: int, kernel_size: Any, stride: Any, *others: Any) -> list[list[Any]]:
    stride = kernel_size if stride is None or per_axis(axes, stride) == [] else stride
    return [per_axis(axes, each) for each in (kernel_size, stride, *others)]


@functools.cache
def define() -> torch.library.Library:
    """Define them, for good: an exported program may outlive the export."""
    shape_rules: dict[str, Callable[..., Any]] = {
        "group_norm": lambda x, *_: torch.empty_like(x),
        "unfold": _unfolded,
        "adaptive_avg_pool1d": _resized,
        "affine_grid_generator": lambda theta, size, _: theta.new_empty([size[0], *size[2:], len(size) - 2]),
    }
    shape_rules[FUSED_QUANTIZER] = lambda x, *_: torch.empty_like(x)
    for axes in AXES:
        shape_rules[f"avg_pool{axes}d"] = _averaged
        shape_rules[f"max_pool{axes}d_with_indices"] = lambda *arguments: _with_indices(_pooled(*arguments))
        shape_rules[f"adaptive_max_pool{axes}d"] = lambda *arguments: _with_indices(_resized(*arguments))

    library = torch.library.Library("symbolics", "FRAGMENT")
    for name, rule in shape_rules.items():
        original = getattr(torch.ops.aten, name).default
        schema = str(schema_of(original)).removeprefix("aten::")
        schema = re.sub(r"\(\w!?\)", "", schema)  # a copy neither aliases nor writes
        library.define(re.sub(r"\bint(?=\[| size| step| num_groups)", "SymInt", schema))
        library.impl(name, functools.partial(_on_copies, original), _EVERY_DEVICE)
        torch.library.register_fake(f"symbolics::{name}", rule, lib=library)
    return library


def _on_copies(original: Callable[..., Any], *arguments: Any) -> Any:
    """`unfold` would give a view, and the quantizer would write to its buffers."""
    copies = [each.clone() if isinstance(each, torch.Tensor) else each for each in arguments]
    result = original(*copies)
    return result.contiguous() if isinstance(result, torch.Tensor) else result


def _resized(x: torch.Tensor, sizes: Sequence[Any]) -> torch.Tensor:
    return x.new_empty([*x.shape[: -len(sizes)], *sizes])


def _with_indices(y: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return y, y.new_empty(y.shape, dtype=torch.int64)


def _pooled(
    x: torch.Tensor, kernel: Any, stride: Any, padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> torch.Tensor:
    axes, counts = len(kernel), []
    for size, width, step, pad, gap in zip(x.shape[-axes:], *window(axes, kernel, stride, padding, dilation)):
        room = size + 2 * pad - (width - 1) * gap - 1
        last = torch.sym_min((room + step - 1) // step, (size + pad - 1) // step) if ceil_mode else room // step
        counts.append(last + 1)
    return _resized(x, counts)


def _averaged(x: torch.Tensor, kernel: Any, stride: Any, padding: Any = 0, ceil_mode: bool = False, *_: Any) -> Any:
    return _pooled(x, kernel, stride, padding, 1, ceil_mode)


def _unfolded(x: torch.Tensor, dimension: int, size: Any, step: Any) -> torch.Tensor:
    shape = list(x.shape)
    shape[dimension] = (shape[dimension] - size) // step + 1
    return x.new_empty([*shape, size])
