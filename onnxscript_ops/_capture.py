"""Repairs to torch.export's capture, which no translation can make because they come before it."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import _private_torch as private_torch
from . import _sized_twins
from ._patching import Patches


class _Shared:
    """Repairs that stay in place until every holder has let go."""

    def __init__(self, apply: Callable[[Patches], None]) -> None:
        self._apply, self._patches, self._holders, self._lock = apply, Patches(), 0, threading.RLock()

    def hold(self) -> Callable[[], None]:
        """Returns the function that lets go."""
        with self._lock:
            if self._holders == 0:
                self._patches = Patches()
                try:
                    self._apply(self._patches)
                except BaseException:
                    self._patches.undo()
                    raise
            self._holders += 1
        return self._release

    def _release(self) -> None:
        with self._lock:
            self._holders -= 1
            if self._holders == 0:
                self._patches.undo()


@_Shared
def kernel_repairs(patches: Patches) -> None:
    patches.on_undo(private_torch.register_meta_kernels(_META_KERNELS))
    patches.on_undo(private_torch.replace_traced_kernel(torch.ops.aten.tensor_split.sections, _tensor_split))
    for packet in (torch.ops.aten.random, torch.ops.aten.random_):
        patches.on_undo(private_torch.respell_overload(packet, "from", "from_"))


@_Shared
def size_repairs(patches: Patches) -> None:
    """Apart from the others, because these import torch.export, which a TorchScript export should not wait for."""
    with patches.optional("pooling windows and group counts that come from dynamic sizes, on dynamo"):
        patches.wrap(private_torch.capture_mode(), "__torch_function__", _captured_call)


def _captured_call(
    original: Callable[..., Any], mode: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    # Nearly all calls are torch.export's own reads of one tensor's properties.
    if torch.compiler.is_dynamo_compiling() or (len(args) == 1 and not kwargs and isinstance(args[0], torch.Tensor)):
        return original(mode, function, types, args, kwargs)
    return _sized_twins.reroute(lambda: original(mode, function, types, args, kwargs), function, args, kwargs or {})


def _empty(size: Sequence[int], dtype: torch.dtype | None = None, **_: Any) -> torch.Tensor:
    return torch.empty(size, dtype=dtype, device="meta")


def _integers(*bounds_and_size: Any, dtype: torch.dtype | None = None, **_: Any) -> torch.Tensor:
    return _empty(bounds_and_size[-1], dtype or torch.int64)


def _filled_like(fill: Callable[..., torch.Tensor], x: torch.Tensor, *bounds: Any, **options: Any) -> torch.Tensor:
    blank = torch.empty_like(x, **options)
    return blank if blank.is_meta else fill(blank, *bounds)


_META_KERNELS: dict[str, Callable[..., torch.Tensor]] = {
    # Passing `generator=`, even as None, picks these overloads, which cannot take symbolic sizes.
    "randn.generator": _empty,
    "rand.generator": _empty,
    "normal.float_float": lambda mean, std, size, **options: _empty(size, **options),
    "randint.generator": _integers,
    "randint.low_generator": _integers,
    "randperm.generator": lambda n, **options: _integers([n], **options),
    # These would fix a bound that comes from a size.
    **dict.fromkeys(("randint_like", "randint_like.low_dtype"), functools.partial(_filled_like, torch.Tensor.random_)),
    # These have no Meta kernel at all.
    "binomial": lambda count, prob, generator=None: torch.empty_like(count + prob),
    **dict.fromkeys(("_sample_dirichlet", "_standard_gamma", "poisson"), lambda x, generator=None: torch.empty_like(x)),
}
if private_torch.torch_version() < (2, 9):  # which crashes on these for 16-bit tensors of symbolic size
    _META_KERNELS["randn_like"] = functools.partial(_filled_like, torch.Tensor.normal_)
    _META_KERNELS["normal_functional"] = lambda x, *_, **__: torch.empty_like(x)


def _tensor_split(original: Callable[..., Any], x: torch.Tensor, sections: Any, dim: int = 0) -> Any:
    """PyTorch's version branches on the remainder, and so keeps the example's for every size."""
    if not isinstance(sections, int) or sections < 1 or x.dim() == 0 or isinstance(x.shape[dim], int):
        return original(x, sections, dim)
    return list(x.split_with_sizes([(x.shape[dim] + sections - 1 - i) // sections for i in range(sections)], dim))
