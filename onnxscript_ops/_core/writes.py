"""Which tensors a call of a torch function writes to, as a function mode sees it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch

_OPERATORS = {
    "__setitem__",
    *(f"__i{name}__" for name in "add sub mul div truediv floordiv mod pow and or xor".split()),
}


def written_tensors(name: str, args: Sequence[object], kwargs: Mapping[str, object]) -> list[torch.Tensor]:
    """The arguments that a torch call writes to, in place or through `out=`."""
    is_in_place = name in _OPERATORS or (name.endswith("_") and not name.endswith("__")) or kwargs.get("inplace")
    if is_in_place and args:
        written = args[0]
    else:
        written = kwargs.get("out")
    if isinstance(written, (list, tuple)):
        targets = written
    else:
        targets = [written]
    return [each for each in targets if isinstance(each, torch.Tensor)]
