"""Repairs to torch.export's capture, which no translation can make because they come before it."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import _private_torch as private_torch

_lock = threading.RLock()
_holders = 0
_undo = contextlib.ExitStack()


def hold_repairs() -> Callable[[], None]:
    """Keep the repairs in place until every holder has called the function returned to it."""
    global _holders
    with _lock:
        if _holders == 0:
            _undo.callback(private_torch.register_meta_kernels(_META_KERNELS))
            _undo.callback(private_torch.replace_traced_kernel(torch.ops.aten.tensor_split.sections, _tensor_split))
            for packet in (torch.ops.aten.random, torch.ops.aten.random_):
                _undo.callback(private_torch.respell_overload(packet, "from", "from_"))
        _holders += 1
    return _release


def _release() -> None:
    global _holders
    with _lock:
        _holders -= 1
        if _holders == 0:
            _undo.close()


def _empty(size: Sequence[int], dtype: torch.dtype | None = None, **_: Any) -> torch.Tensor:
    return torch.empty(size, dtype=dtype, device="meta")


def _integers(*bounds_and_size: Any, dtype: torch.dtype | None = None, **_: Any) -> torch.Tensor:
    return _empty(bounds_and_size[-1], dtype or torch.int64)


def _randn_like(x: torch.Tensor, **options: Any) -> torch.Tensor:
    blank = torch.empty_like(x, **options)
    return blank if blank.is_meta else blank.normal_()


_META_KERNELS: dict[str, Callable[..., torch.Tensor]] = {
    # Passing `generator=`, even as None, picks these overloads, which cannot take symbolic sizes.
    "randn.generator": _empty,
    "rand.generator": _empty,
    "normal.float_float": lambda mean, std, size, **options: _empty(size, **options),
    "randint.generator": _integers,
    "randint.low_generator": _integers,
    "randperm.generator": lambda n, **options: _integers([n], **options),
    # These have no Meta kernel at all.
    "binomial": lambda count, prob, generator=None: torch.empty_like(count + prob),
    **dict.fromkeys(("_sample_dirichlet", "_standard_gamma", "poisson"), lambda x, generator=None: torch.empty_like(x)),
}
if private_torch.torch_version() < (2, 9):  # which crashes on these for 16-bit tensors of symbolic size
    _META_KERNELS.update(randn_like=_randn_like, normal_functional=lambda x, *_, **__: torch.empty_like(x))


def _tensor_split(original: Callable[..., Any], x: torch.Tensor, sections: Any, dim: int = 0) -> Any:
    """PyTorch's version branches on the remainder, and so keeps the example's for every size."""
    if not isinstance(sections, int) or sections < 1 or x.dim() == 0 or isinstance(x.shape[dim], int):
        return original(x, sections, dim)
    return list(x.split_with_sizes([(x.shape[dim] + sections - 1 - i) // sections for i in range(sections)], dim))
