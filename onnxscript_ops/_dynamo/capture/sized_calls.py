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

from ..._core import calls, composites
from ..._core.errors import UnsupportedError
from .. import private_torch
from .sized_operators import AXES, operator, per_axis, window
from .squeezes import listed_axes

_SQUEEZES = (torch.squeeze, torch.Tensor.squeeze, torch.Tensor.squeeze_, torch.squeeze_copy)
_POOLS_1D = (functional.max_pool1d, torch.max_pool1d)
_IN_FLOAT32 = (torch.float16, torch.bfloat16, torch.float32)
_SEQUENCES = (list, tuple, torch.Size)


def reroute(call: Callable[[], Any], function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Make one call of the model's. `call` makes it as torch.export would."""
    stand_in = _stand_ins().get(function)
    if function is torch.tensor and not args:  # torch.export looks for `data` by position
        stand_in = _as_tensor
    if stand_in is None and function not in (functional.interpolate, *_SQUEEZES):
        return call()
    arguments = calls.bind(function, args, kwargs)
    if arguments is None or not _meets_a_dynamic_size(function, arguments):
        return call()
    if not private_torch.is_capturing_for_translation_of(operator("unfold").default):
        return call()

    if function in _SQUEEZES:
        # The exporter takes no dynamic size for 1, and would keep the axis even for the example.
        for size in _squeezed_sizes(arguments):
            private_torch.assume(size == 1)
    elif _is_area_1d(function, arguments):
        stand_in = _interpolate_area_1d
    elif function is functional.interpolate and _scales_by_a_size(**arguments):
        raise UnsupportedError(
            f"interpolate cannot be exported: its scale comes from a dynamic size. {composites.SCALE_WAY_OUT}."
        )
    return stand_in(**arguments) if stand_in and calls.takes(stand_in, arguments) else call()


def _meets_a_dynamic_size(function: Any, arguments: calls.Arguments) -> bool:
    if function in _SQUEEZES:
        return bool(_squeezed_sizes(arguments))
    reads_the_length = function in _POOLS_1D or (_is_area_1d(function, arguments) and arguments.get("scale_factor"))
    return bool(_symbolic_numbers(*arguments.values(), arguments["input"].shape[-1:] if reads_the_length else None))


def _is_area_1d(function: Any, arguments: calls.Arguments) -> bool:
    return function is functional.interpolate and arguments.get("mode") == "area" and arguments["input"].dim() == 3


def _scales_by_a_size(scale_factor: Any = None, recompute_scale_factor: Any = None, **_: Any) -> bool:
    return bool(_symbolic_numbers(scale_factor)) and not recompute_scale_factor


def _squeezed_sizes(arguments: calls.Arguments) -> list[Any]:
    sizes = [arguments["input"].shape[axis] for axis in listed_axes(arguments) if "dim" in arguments]
    return [size for size in _symbolic_numbers(sizes) if private_torch.example_value(size) == 1]


def _symbolic_numbers(*arguments: Any) -> list[Any]:
    found = [
        each for each in arguments if type(each) in (torch.SymInt, torch.SymFloat) and private_torch.is_symbolic(each)
    ]
    return found + [item for each in arguments if type(each) in _SEQUENCES for item in _symbolic_numbers(*each)]


# What the model's calls become. The parameters are named as `calls.bind` names them.


@functools.cache
def _stand_ins() -> dict[Any, Callable[..., Any]]:
    found: dict[Any, Callable[..., Any]] = {
        functional.group_norm: _group_norm,
        torch.group_norm: _group_norm,
        torch.Tensor.unfold: _unfold,
        functional.one_hot: _one_hot,
        torch.istft: _istft,
        torch.linspace: _linspace,
        torch.as_tensor: _as_tensor,
        torch.Tensor.new_tensor: lambda input, data, dtype=None, device=None: _as_tensor(
            data, dtype or input.dtype, device or input.device
        ),
        torch.affine_grid_generator: _affine_grid,
        functional.affine_grid: _affine_grid,
        torch.adaptive_avg_pool1d: _adaptive_avg_pool1d,
        torch.adaptive_max_pool1d: functools.partial(_adaptive_max_pool, 1, True),
    }
    for axes in AXES:
        found[getattr(functional, f"avg_pool{axes}d")] = functools.partial(_avg_pool, axes)
        if hasattr(functional, name := f"lp_pool{axes}d"):
            found[getattr(functional, name)] = functools.partial(
                composites.lp_pool, axes, functools.partial(_avg_pool, axes)
            )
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
    if axes == 1 and not with_indices and not _symbolic_numbers(*sizes):  # whose own kernel fixes the length
        kernel, step, pad, gap = ([neutral, *each] for neutral, each in zip((1, 1, 0, 1), sizes))
        return torch.max_pool2d(input.unsqueeze(-2), kernel, step, pad, gap, ceil_mode).squeeze(-2)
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
    return (torch.ops.aten.affine_grid_generator if is_fixed else operator("affine_grid_generator"))(
        theta, list(size), bool(align_corners)
    )


def _as_tensor(data: Any, dtype: torch.dtype | None = None, device: Any = None) -> Any:
    return private_torch.tensor_of_sizes(data, dtype=dtype, device=device)


def _linspace(start: Any, end: Any, steps: Any, dtype: Any = None, device: Any = None, **_: Any) -> Any:
    dtype = dtype or torch.get_default_dtype()
    places = torch.arange(steps, dtype=torch.float32 if dtype in _IN_FLOAT32 else torch.float64, device=device)
    return (places * (end - start) / torch.sym_max(steps - 1, 1) + start).to(dtype)


def _one_hot(input: torch.Tensor, num_classes: Any) -> Any:
    return (input.unsqueeze(-1) == torch.arange(num_classes, device=input.device)).long()


def _istft(input: torch.Tensor, n_fft: int, length: Any = None, **given: Any) -> Any:
    start = n_fft // 2 if given.get("center", True) else 0
    if length is None:
        return torch.istft(input, n_fft, **given)
    whole = torch.istft(input, n_fft, **{**given, "center": False})
    return functional.pad(whole, [0, length]).narrow(-1, start, length)


def _unfold(input: torch.Tensor, dimension: int, size: Any, step: Any) -> Any:
    return operator("unfold")(input, dimension, size, step)
