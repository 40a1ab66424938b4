"""The torch functions that give or take a linked array or list. The exporter's watcher hands them over."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from onnxscript_ops._interface import aten, calls

from . import lists, twins
from .array import COMPUTED_DTYPES, Array
from .elements import Link, list_of

_CONSTRUCTORS = (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor)
_JOINS = (torch.cat, torch.concat, torch.stack)


def can_link(tensor: torch.Tensor, kind: type) -> bool:
    """To a list or an array. Each truth value in a list would be a branch."""
    if kind is list:
        return tensor.dtype != torch.bool and not tensor.is_complex()
    return tensor.dtype in map(twins.dtype_in_torch, COMPUTED_DTYPES) and not tensor.requires_grad


def elements_of(tensor: torch.Tensor, kind: type, give_up: Callable[[], None], link: Link) -> object:
    if kind is list:
        return list_of(tensor, give_up, link)
    return Array(tensor.detach(), give_up)


def in_place_of(
    function: Callable[..., torch.Tensor], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> torch.Tensor | None:
    """None for a call that takes no such thing."""
    if function is torch.Tensor.new and len(args) == 2:
        return in_place_of(torch.Tensor.new_tensor, args, kwargs)
    if function not in _CONSTRUCTORS and function not in _JOINS:
        return None
    if not any(map(_is_a_stand_in, args)):
        return None
    if function in _JOINS:
        return _joined(function, *args, **kwargs)
    arguments = calls.bind(function, args, kwargs)
    if arguments is None:
        return None
    return _constructed(arguments, copies=function is not torch.as_tensor)


def tensor_of(contents: object, floats: torch.dtype) -> torch.Tensor:
    """That of an array shares its memory. `floats` is the dtype for Python's."""
    if type(contents) is Array:
        return contents.tensor.detach()
    return lists.tensor_of(contents, floats)


def _is_a_stand_in(contents: object) -> bool:
    """The watchers follow a plain list of sizes by themselves."""
    if lists.holds_tensors(contents) and not torch.jit.is_tracing():  # whose elements torch.export cannot read
        return True
    return isinstance(contents, (Array, lists.RepeatedTensors)) or lists.changes_in_length(contents)


def _joined(join: Callable[..., torch.Tensor], tensors: object, dim: int = 0) -> torch.Tensor | None:
    if not isinstance(tensors, lists.RepeatedTensors):
        return None
    once = join(tensors.items, dim)
    counts = [1] * once.dim()
    counts[dim] = tensors.times
    return once.repeat(counts)


def _constructed(arguments: calls.Arguments, copies: bool) -> torch.Tensor:
    dtype = arguments.get("dtype")
    device = arguments.get("device")
    if "input" in arguments:  # of `new_tensor`
        dtype = dtype or arguments["input"].dtype
        device = device or arguments["input"].device
    floats = torch.get_default_dtype() if dtype is None else torch.float64
    tensor = tensor_of(arguments["data"], floats)
    if device is None and tensor.device != aten.default_device():
        device = aten.default_device()
    tensor = tensor.to(device=device, dtype=dtype)
    if copies:
        tensor = tensor.clone()
    if arguments.get("requires_grad"):
        tensor.requires_grad_()
    return tensor
