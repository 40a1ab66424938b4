"""Keeping sizes symbolic in the arguments that aten declares as plain integers.

Given `x.size(2) // 2` for a pooling window, torch.export records the example's number and a guard.
The ONNX exporter drops the guard, so the file is wrong at other sizes. Such a call is sent to one of
the `sized_operators`, which take symbolic sizes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional

from . import guards, private_torch
from .sized_operators import AXES, operator, per_axis, window

_SQUEEZES = (torch.squeeze, torch.Tensor.squeeze, torch.Tensor.squeeze_, torch.squeeze_copy)
_SEQUENCES = (list, tuple, torch.Size)


def reroute(call: Callable[[], Any], function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Make one call of the model's. `call` makes it as torch.export would."""
    sizes = _symbolic_numbers(*args, *kwargs.values())
    is_area_1d = function is functional.interpolate and kwargs.get("mode") == "area" and args[0].dim() == 3
    if is_area_1d:
        sizes = sizes or _symbolic_numbers(args[0].shape[-1] if kwargs.get("scale_factor") else None)
    if function in _SQUEEZES:
        sizes = _squeezed_sizes(*args, **kwargs)
    if not sizes or not private_torch.is_capturing_for_translation_of(operator("unfold").default):
        return call()
    if stand_in := _interpolate_area_1d if is_area_1d else _stand_ins().get(function):
        return stand_in(*args, **kwargs)

    if function in _SQUEEZES:
        # The exporter takes no dynamic size for 1, and would keep the axis even for the example.
        for size in sizes:
            private_torch.assume(size == 1)
        return call()

    guards_before = private_torch.count_guards(sizes[0])
    result = call()
    if private_torch.count_guards(sizes[0]) > guards_before and any(map(private_torch.is_pinned, sizes)):
        guards.warn_of_pinned_argument(function.__name__)
    return result


def _squeezed_sizes(input: torch.Tensor, dim: Any = ()) -> list[Any]:
    sizes = [input.shape[axis] for axis in (dim if isinstance(dim, _SEQUENCES) else [dim]) if input.dim()]
    return [size for size in _symbolic_numbers(sizes) if private_torch.example_value(size) == 1]


def _symbolic_numbers(*arguments: Any) -> list[Any]:
    return [
        item
        for each in arguments
        for item in (each if type(each) in _SEQUENCES else (each,))
        if type(item) in (torch.SymInt, torch.SymFloat) and private_torch.is_symbolic(item)
    ]


# What the model's calls become. The parameters are named as in torch.


@functools.cache
def _stand_ins() -> dict[Any, Callable[..., Any]]:
    found: dict[Any, Callable[..., Any]] = {
        functional.group_norm: _group_norm,
        torch.group_norm: _group_norm,
        torch.Tensor.unfold: _unfold,
        torch.affine_grid_generator: _affine_grid,
        functional.affine_grid: _affine_grid,
        torch.adaptive_avg_pool1d: _adaptive_avg_pool1d,
        torch.adaptive_max_pool1d: functools.partial(_adaptive_max_pool, 1, True),
    }
    for axes in AXES:
        found[getattr(functional, f"avg_pool{axes}d")] = functools.partial(_avg_pool, axes)
        found[getattr(torch, f"max_pool{axes}d")] = functools.partial(_max_pool, axes, False)
        for suffix in ("", "_with_indices"):
            for name, stand_in in (("max_pool", _max_pool), ("adaptive_max_pool", _adaptive_max_pool)):
                found[getattr(functional, f"{name}{axes}d{suffix}")] = functools.partial(stand_in, axes, bool(suffix))
    return found


def _avg_pool(
    axes: int, input: torch.Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0, *flags: Any, **named: Any
) -> Any:
    return operator(f"avg_pool{axes}d")(input, *window(axes, kernel_size, stride, padding), *flags, **named)


def _max_pool(
    axes: int,
    with_indices: bool,
    input: torch.Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    sizes = window(axes, kernel_size, stride, padding, dilation)
    both = operator(f"max_pool{axes}d_with_indices")(input, *sizes, ceil_mode)
    return both if with_indices else both[0]


def _adaptive_max_pool(
    axes: int, with_indices: bool, input: torch.Tensor, output_size: Any, return_indices: bool = False
) -> Any:
    sizes = [own if size is None else size for size, own in zip(per_axis(axes, output_size), input.shape[-axes:])]
    both = operator(f"adaptive_max_pool{axes}d")(input, sizes)
    return both if with_indices else both[0]


def _adaptive_avg_pool1d(input: torch.Tensor, output_size: Any) -> Any:
    return operator("adaptive_avg_pool1d")(input, per_axis(1, output_size))


def _interpolate_area_1d(input: torch.Tensor, size: Any, scale_factor: Any, **options: Any) -> Any:
    size, scale_factor = (None if each is None else [1, *per_axis(1, each)] for each in (size, scale_factor))
    return functional.interpolate(input.unsqueeze(2), size, scale_factor, **options).squeeze(2)


def _group_norm(
    input: torch.Tensor, num_groups: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5, cudnn_enabled: Any = 0
) -> Any:
    return operator("group_norm")(input, num_groups, weight, bias, eps)


def _affine_grid(theta: torch.Tensor, size: Any, align_corners: bool | None = None) -> Any:
    is_fixed = not _symbolic_numbers(list(size[2:]))
    return (torch.ops.aten.affine_grid_generator if is_fixed else operator("affine_grid_generator"))(theta, list(size), bool(align_corners))


def _unfold(input: torch.Tensor, dimension: int, size: Any, step: Any) -> Any:
    return operator("unfold")(input, dimension, size, step)
