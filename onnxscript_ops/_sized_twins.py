"""Keeping sizes symbolic in the arguments that aten declares as plain integers.

Given `x.size(2) // 2` for a pooling window, torch.export records the example's number and a guard.
The ONNX exporter drops the guard, so the file is wrong at other sizes. Such a call is sent to a twin
operator in the `symbolics` namespace, which takes symbolic sizes and shares the original's lowering.
"""

from __future__ import annotations

import functools
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional

from . import _private_torch as private_torch
from ._export import ExportWarning

_AXES = (1, 2, 3)
_SEQUENCES = (list, tuple, torch.Size)
_EVERY_DEVICE = "CompositeExplicitAutograd"


def reroute(call: Callable[[], Any], function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Make one call of the model's. `call` makes it as torch.export would."""
    sizes = _symbolic_numbers(*args, *kwargs.values())
    is_area_1d = function is functional.interpolate and kwargs.get("mode") == "area" and args[0].dim() == 3
    if is_area_1d:
        sizes = sizes or _symbolic_numbers(args[0].shape[-1] if kwargs.get("scale_factor") else None)
    if not sizes or not private_torch.is_capturing_for_translation_of(_twin("unfold").default):
        return call()
    if stand_in := _interpolate_area_1d if is_area_1d else _stand_ins().get(function):
        return stand_in(*args, **kwargs)

    guards_before = private_torch.count_guards(sizes[0])
    result = call()
    if private_torch.count_guards(sizes[0]) > guards_before and any(map(private_torch.is_pinned, sizes)):
        message = (
            f"{function.__name__}: torch.export fixes an argument that is computed from a dynamic size at the "
            "example's value, so the file is wrong where that differs. Make the axis static, or use dynamo=False."
        )
        warnings.warn(message, ExportWarning, stacklevel=2)
    return result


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
        torch.adaptive_avg_pool1d: _adaptive_avg_pool1d,
        torch.adaptive_max_pool1d: functools.partial(_adaptive_max_pool, 1, True),
    }
    for axes in _AXES:
        found[getattr(functional, f"avg_pool{axes}d")] = functools.partial(_avg_pool, axes)
        found[getattr(torch, f"max_pool{axes}d")] = functools.partial(_max_pool, axes, False)
        for suffix in ("", "_with_indices"):
            for name, stand_in in (("max_pool", _max_pool), ("adaptive_max_pool", _adaptive_max_pool)):
                found[getattr(functional, f"{name}{axes}d{suffix}")] = functools.partial(stand_in, axes, bool(suffix))
    return found


def _twin(name: str) -> Any:
    define()
    return getattr(torch.ops.symbolics, name)


def _per_axis(axes: int, sizes: Any) -> list[Any]:
    sizes = list(sizes) if isinstance(sizes, (list, tuple)) else [sizes]
    return sizes * axes if len(sizes) == 1 else sizes


def _window(axes: int, kernel_size: Any, stride: Any, *others: Any) -> list[list[Any]]:
    stride = kernel_size if stride is None or _per_axis(axes, stride) == [] else stride
    return [_per_axis(axes, each) for each in (kernel_size, stride, *others)]


def _avg_pool(
    axes: int, input: torch.Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0, *flags: Any, **named: Any
) -> Any:
    return _twin(f"avg_pool{axes}d")(input, *_window(axes, kernel_size, stride, padding), *flags, **named)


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
    window = _window(axes, kernel_size, stride, padding, dilation)
    both = _twin(f"max_pool{axes}d_with_indices")(input, *window, ceil_mode)
    return both if with_indices else both[0]


def _adaptive_max_pool(
    axes: int, with_indices: bool, input: torch.Tensor, output_size: Any, return_indices: bool = False
) -> Any:
    sizes = [own if size is None else size for size, own in zip(_per_axis(axes, output_size), input.shape[-axes:])]
    both = _twin(f"adaptive_max_pool{axes}d")(input, sizes)
    return both if with_indices else both[0]


def _adaptive_avg_pool1d(input: torch.Tensor, output_size: Any) -> Any:
    return _twin("adaptive_avg_pool1d")(input, _per_axis(1, output_size))


def _interpolate_area_1d(input: torch.Tensor, size: Any, scale_factor: Any, **options: Any) -> Any:
    size, scale_factor = (None if each is None else [1, *_per_axis(1, each)] for each in (size, scale_factor))
    return functional.interpolate(input.unsqueeze(2), size, scale_factor, **options).squeeze(2)


def _group_norm(
    input: torch.Tensor, num_groups: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5, cudnn_enabled: Any = 0
) -> Any:
    return _twin("group_norm")(input, num_groups, weight, bias, eps)


def _unfold(input: torch.Tensor, dimension: int, size: Any, step: Any) -> Any:
    return _twin("unfold")(input, dimension, size, step)


# The twins


@functools.cache
def define() -> torch.library.Library:
    """Define the twins, for good: an exported program may outlive the export."""
    shape_rules: dict[str, Callable[..., Any]] = {
        "group_norm": lambda x, *_: torch.empty_like(x),
        "unfold": _unfolded,
        "adaptive_avg_pool1d": _resized,
    }
    for axes in _AXES:
        shape_rules[f"avg_pool{axes}d"] = _averaged
        shape_rules[f"max_pool{axes}d_with_indices"] = lambda *arguments: _with_indices(_pooled(*arguments))
        shape_rules[f"adaptive_max_pool{axes}d"] = lambda *arguments: _with_indices(_resized(*arguments))

    library = torch.library.Library("symbolics", "FRAGMENT")
    for name, rule in shape_rules.items():
        original = getattr(torch.ops.aten, name).default
        schema = str(private_torch.schema_of(original)).removeprefix("aten::").replace("(a)", "")
        library.define(re.sub(r"\bint(?=\[| size| step| num_groups)", "SymInt", schema))
        library.impl(name, functools.partial(_copied, original) if name == "unfold" else original, _EVERY_DEVICE)
        torch.library.register_fake(f"symbolics::{name}", rule, lib=library)
    return library


def _copied(view: Callable[..., torch.Tensor], *arguments: Any) -> torch.Tensor:
    return view(*arguments).clone(memory_format=torch.contiguous_format)


def _resized(x: torch.Tensor, sizes: Sequence[Any]) -> torch.Tensor:
    return x.new_empty([*x.shape[: -len(sizes)], *sizes])


def _with_indices(y: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return y, y.new_empty(y.shape, dtype=torch.int64)


def _pooled(
    x: torch.Tensor, kernel: Any, stride: Any, padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> torch.Tensor:
    axes, counts = len(kernel), []
    for size, width, step, pad, gap in zip(x.shape[-axes:], *_window(axes, kernel, stride, padding, dilation)):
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
