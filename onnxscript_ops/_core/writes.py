"""Which tensors a call of a torch function writes to, as a function mode sees it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .errors import UnsupportedError
from .locations import users_line

RESIZES = (torch.Tensor.resize_, torch.Tensor.resize_as_)

_FIRST_PARAMETERS = "input", "self", "tensor"  # `nn.init` passes its tensor by keyword
_OPERATORS = {
    "__setitem__",
    *(f"__i{name}__" for name in "add sub mul div truediv floordiv mod pow and or xor lshift rshift".split()),
}


def written_tensors(name: str, args: Sequence[object], kwargs: Mapping[str, object]) -> list[torch.Tensor]:
    """The arguments that a torch call writes to, in place or through `out=`."""
    name = name.partition(".")[0]  # that of an overload goes on, as in `add_.Tensor`
    is_in_place = name in _OPERATORS or (name.endswith("_") and not name.endswith("__")) or kwargs.get("inplace")
    if not is_in_place:
        written = kwargs.get("out")
    elif args:
        written = args[0]
    else:
        written = next((kwargs[key] for key in _FIRST_PARAMETERS if key in kwargs), None)
    if isinstance(written, (list, tuple)):
        targets = written
    else:
        targets = [written]
    return [each for each in targets if isinstance(each, torch.Tensor)]


def resized_copy(function: object, args: Sequence[Any]) -> torch.Tensor:
    """What one of the `RESIZES` leaves in a tensor, as a new one."""
    if not args[0].is_contiguous():
        raise UnsupportedError(
            f"resize_ in {users_line()} cannot be exported: it reads the memory of a tensor that is not contiguous, "
            "which a file lacks. Use reshape, or call .contiguous() first."
        )
    if function is torch.Tensor.resize_as_:
        sizes = args[1].shape
    elif isinstance(args[1], (list, tuple)):
        sizes = args[1]
    else:
        sizes = args[1:]
    count = math.prod(sizes)
    elements = torch.cat([args[0].reshape(-1), args[0].new_zeros([count])])
    return elements.narrow(0, 0, count).reshape(sizes)
