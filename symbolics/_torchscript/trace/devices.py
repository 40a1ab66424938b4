"""Tracing a model that is on a GPU."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch

from .fallbacks import Fallbacks, TraceAgain
from .traced_sizes import TorchCall, is_number

_READ_ONLY_THE_DEVICE = ("to", "type_as")


def with_sizes_at_hand(make: Callable[[TorchCall], object], call: TorchCall, fallbacks: Fallbacks) -> object:
    """A traced size is a tensor on the CPU, which `x.clamp(max=n)` and others reject beside a tensor on a GPU.

    After such a failure, the next trace moves each size to where the call's other tensors are.
    """
    tensors = [each for each in (*call.args, *call.kwargs.values()) if isinstance(each, torch.Tensor)]
    device = next((each.device for each in tensors if each.device.type != "cpu"), None)
    if device is None or not any(map(_is_a_number_on_the_cpu, tensors)):
        return make(call)
    if fallbacks.moves_sizes:
        return make(_with_numbers_on(device, call))
    try:
        return make(call)
    except RuntimeError:
        fallbacks.moves_sizes = True
        raise TraceAgain from None


def _is_a_number_on_the_cpu(given: object) -> bool:
    return is_number(given) and given.device.type == "cpu"


def _with_numbers_on(device: torch.device, call: TorchCall) -> TorchCall:
    """But for the first argument, which the call may write to or move."""

    def moved(given: object) -> object:
        if isinstance(given, torch.Tensor) and _is_a_number_on_the_cpu(given):
            return given.to(device)
        return given

    if call.name in _READ_ONLY_THE_DEVICE:
        return call
    args = [*call.args[:1], *map(moved, call.args[1:])]
    kwargs = {name: moved(each) for name, each in call.kwargs.items()}
    return replace(call, args=args, kwargs=kwargs)


def in_this_thread(differentiate: Callable[..., object]) -> Callable[..., object]:
    """Autograd works on a GPU's tensors in a thread of its own, which the tracer does not see."""
    if not hasattr(torch.autograd, "set_multithreading_enabled"):  # before torch 2.0
        return differentiate

    @functools.wraps(differentiate)
    def single_threaded(*args: object, **kwargs: object) -> object:
        with torch.autograd.set_multithreading_enabled(False):
            return differentiate(*args, **kwargs)

    return single_threaded


def is_for_another_library(function: object, args: Sequence[object]) -> bool:
    """As CuPy and Numba ask for a tensor's memory. For a tensor on the CPU, that only raises."""
    if getattr(function, "__self__", None) is not torch.Tensor.__cuda_array_interface__:
        return False
    return isinstance(args[0], torch.Tensor) and args[0].is_cuda
