"""Formulas for Python functions that would fix a dynamic size at the example's.

Their parameters are named as `calls.bind` names them. Most lead to one of the `sized_operators`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..._core import aten, calls
from .. import private_torch
from ..formula import has_a_dynamic_size
from ..registry import formula_for_calls
from ..sized_operators import AXES, operator, per_axis, window
from . import resize, selection

_IN_FLOAT32 = (torch.float16, torch.bfloat16, torch.float32)


def _avg_pool(
    axes: int, input: Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0, *flags: Any, **named: Any
) -> Tensor:
    return operator(f"avg_pool{axes}d")(input, *window(axes, kernel_size, stride, padding), *flags, **named)


def lp_pool(
    axes: int,
    average: Callable[..., Tensor],
    input: Tensor,
    norm_type: float,
    kernel_size: Any,
    stride: Any = None,
    ceil_mode: bool = False,
) -> Tensor:
    """A trace uses it too, with its own `average`."""
    sizes = per_axis(axes, kernel_size)
    steps = sizes if stride is None else stride
    mean = average(input**norm_type, sizes, steps, 0, ceil_mode)
    return (mean * math.prod(sizes)) ** (1.0 / norm_type)


def scaled_attention(query: Tensor, scale: float, **others: Any) -> Tensor:
    """With a `scale` that follows the input. A trace uses it too."""
    return torch.nn.functional.scaled_dot_product_attention(query * scale, scale=1.0, **others)


def _max_pool(
    axes: int,
    with_indices: bool,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    sizes = window(axes, kernel_size, stride, padding, dilation)
    if axes == 1 and not with_indices and not has_a_dynamic_size(sizes):
        kernel, step, pad, gap = ([neutral, *each] for neutral, each in zip((1, 1, 0, 1), sizes))
        return torch.max_pool2d(input.unsqueeze(-2), kernel, step, pad, gap, ceil_mode).squeeze(-2)
    both = operator(f"max_pool{axes}d_with_indices")(input, *sizes, ceil_mode)
    if with_indices:
        return both
    return both[0]


def _has_a_dynamic_window_or_length(arguments: calls.Arguments) -> bool:
    """The kernel of `max_pool1d` fixes the length of its input."""
    return has_a_dynamic_size([*arguments.values(), arguments["input"].shape[-1:]])


def _adaptive_max_pool(
    axes: int, with_indices: bool, input: Tensor, output_size: Any, return_indices: bool = False
) -> Any:
    sizes = [own if size is None else size for size, own in zip(per_axis(axes, output_size), input.shape[-axes:])]
    both = operator(f"adaptive_max_pool{axes}d")(input, sizes)
    if with_indices:
        return both
    return both[0]


def _declare_pools(axes: int) -> None:
    """Declare the formulas of all pools over this many axes."""

    def declare(name: str, function: Callable[..., Any], *first: object) -> None:
        if hasattr(functional, name):
            formula_for_calls(getattr(functional, name))(functools.partial(function, axes, *first))

    declare(f"avg_pool{axes}d", _avg_pool)
    declare(f"lp_pool{axes}d", lp_pool, functools.partial(_avg_pool, axes))
    declare(f"max_pool{axes}d_with_indices", _max_pool, True)
    declare(f"adaptive_max_pool{axes}d", _adaptive_max_pool, False)
    declare(f"adaptive_max_pool{axes}d_with_indices", _adaptive_max_pool, True)
    plain_pools = getattr(functional, f"max_pool{axes}d"), getattr(torch, f"max_pool{axes}d")
    is_needed = _has_a_dynamic_window_or_length if axes == 1 else None
    formula_for_calls(*plain_pools, is_needed=is_needed)(functools.partial(_max_pool, axes, False))


for _axes in AXES:
    _declare_pools(_axes)
formula_for_calls(torch.adaptive_max_pool1d)(functools.partial(_adaptive_max_pool, 1, True))
formula_for_calls(torch.triu_indices)(selection.triu_indices)
formula_for_calls(torch.tril_indices)(selection.tril_indices)


@formula_for_calls(torch.adaptive_avg_pool1d)
def adaptive_avg_pool1d(input: Tensor, output_size: Any) -> Tensor:
    return operator("adaptive_avg_pool1d")(input, per_axis(1, output_size))


def _is_area_1d(arguments: calls.Arguments) -> bool:
    return arguments.get("mode") == "area" and arguments["input"].dim() == 3


def _interpolate_needs_us(arguments: calls.Arguments) -> bool:
    scale = arguments.get("scale_factor")
    if _is_area_1d(arguments):
        scaled_size = arguments["input"].shape[-1] if scale is not None else None
        return has_a_dynamic_size([*arguments.values(), scaled_size])
    return has_a_dynamic_size(scale) and not arguments.get("recompute_scale_factor")


@formula_for_calls(functional.interpolate, is_needed=_interpolate_needs_us)
def interpolate(input: Tensor, size: Any = None, scale_factor: Any = None, **options: Any) -> Tensor:
    if _is_area_1d({"input": input, **options}):
        size, scale_factor = (None if each is None else [1, *per_axis(1, each)] for each in (size, scale_factor))
        return interpolate(input.unsqueeze(2), size, scale_factor, **options).squeeze(2)
    if has_a_dynamic_size(scale_factor):
        return resize.by_changing_factors(input, scale_factor, **options)
    return functional.interpolate(input, size, scale_factor, **options)


@formula_for_calls(functional.group_norm, torch.group_norm)
def group_norm(
    input: Tensor, num_groups: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5, cudnn_enabled: Any = 0
) -> Tensor:
    return operator("group_norm")(input, num_groups, weight, bias, eps)


@formula_for_calls(functional.affine_grid, torch.affine_grid_generator)
def affine_grid(theta: Tensor, size: Any, align_corners: bool | None = None) -> Tensor:
    is_dynamic = has_a_dynamic_size(list(size[2:]))
    if is_dynamic:
        generator = operator("affine_grid_generator")
    else:
        generator = torch.ops.aten.affine_grid_generator
    return generator(theta, list(size), bool(align_corners))


@formula_for_calls(torch.tensor, torch.as_tensor)
def as_tensor(data: Any, dtype: torch.dtype | None = None, device: Any = None) -> Tensor:
    return private_torch.tensor_of_sizes(data, dtype=dtype, device=device or aten.default_device())


@formula_for_calls(Tensor.new_tensor)
def new_tensor(input: Tensor, data: Any, dtype: torch.dtype | None = None, device: Any = None) -> Tensor:
    return as_tensor(data, dtype or input.dtype, device or input.device)


def _has_sizes_for_elements(arguments: calls.Arguments) -> bool:
    """`x.new([h, w])` has two elements, and `x.new(h, w)` and `x.new(y.shape)` have those sizes."""
    contents = arguments.get("contents", ())
    return len(contents) == 1 and type(contents[0]) in (list, tuple) and has_a_dynamic_size(contents[0])


@formula_for_calls(Tensor.new, is_needed=_has_sizes_for_elements)
def new(input: Tensor, contents: tuple[Sequence[object]], device: torch.device | None = None) -> Tensor:
    return new_tensor(input, contents[0], device=device)


@formula_for_calls(torch.linspace)
def linspace(start: Any, end: Any, steps: Any, dtype: Any = None, device: Any = None, **_: Any) -> Tensor:
    dtype = dtype or torch.get_default_dtype()
    work = torch.float32 if dtype in _IN_FLOAT32 else torch.float64
    places = torch.arange(steps, dtype=work, device=device)
    gaps = torch.sym_max(steps - 1, 1)
    if dtype.is_floating_point:
        return (places * (end - start) / gaps + start).to(dtype)
    # For whole numbers, it shows that PyTorch cuts the ends first, and counts the second half back.
    start = math.trunc(start)
    end = math.trunc(end)
    step = torch.scalar_tensor(end - start, dtype=work, device=device) / gaps
    return torch.where(places * 2 < gaps, places * step + start, end - (gaps - places) * step).to(dtype)


@formula_for_calls(functional.one_hot)
def one_hot(input: Tensor, num_classes: int | Tensor) -> Tensor:
    return selection.one_hot_of(input, num_classes)


@formula_for_calls(torch.istft)
def istft(input: Tensor, n_fft: int, length: Any = None, **given: Any) -> Tensor:
    start = n_fft // 2 if given.get("center", True) else 0
    if length is None:
        return torch.istft(input, n_fft, **given)
    whole = torch.istft(input, n_fft, **{**given, "center": False})
    return functional.pad(whole, [0, length]).narrow(-1, start, length)


@formula_for_calls(torch.diagonal, Tensor.diagonal)
def _diagonal(input: Tensor, offset: Any, dim1: int = 0, dim2: int = 1) -> Tensor:
    """It stays a view."""
    above = torch.sym_max(offset, 0)
    below = torch.sym_max(-offset, 0)
    corner = torch.ops.aten.slice(input, dim1, below)
    corner = torch.ops.aten.slice(corner, dim2, above)
    return corner.diagonal(0, dim1, dim2)


def _reads_a_dynamic_diagonal(arguments: calls.Arguments) -> bool:
    return arguments["input"].dim() == 2 and has_a_dynamic_size(arguments.get("diagonal"))


@formula_for_calls(torch.diag, Tensor.diag, is_needed=_reads_a_dynamic_diagonal)
def diag(input: Tensor, diagonal: Any) -> Tensor:
    return _diagonal(input, diagonal).clone()


@formula_for_calls(Tensor.unfold)
def unfold(input: Tensor, dimension: int, size: Any, step: Any) -> Tensor:
    return operator("unfold")(input, dimension, size, step)
