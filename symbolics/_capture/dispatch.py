"""A function of the user's that hands its call to `__torch_function__`, as copies of torch's attention do.

    if has_torch_function(tensors):
        return handle_torch_function(attention, tensors, query, key, value)

That test is true while an export watches the model, and false in eager mode. The second call would go unwatched, and
often lacks an argument that was added to the copy.
"""

from __future__ import annotations

from types import FrameType

import torch
from torch import overrides

from onnxscript_ops._interface import aten

_TESTS = (overrides.has_torch_function, overrides.has_torch_function_unary, overrides.has_torch_function_variadic)


def stand_ins_for(frame: FrameType) -> dict[str, object]:
    """By the global names under which its code reaches those tests."""
    used = {name: frame.f_globals.get(name) for name in frame.f_code.co_names}
    return {name: _has_an_override for name, value in used.items() if any(value is test for test in _TESTS)}


def _has_an_override(*given: object) -> bool:
    """Whether one of them has a `__torch_function__` of its own, whatever modes are on."""
    kinds = {type(each) for each in aten.items_among(given)} - {torch.Tensor}
    switched_off = torch.nn.Parameter.__torch_function__
    return any(getattr(kind, "__torch_function__", switched_off) is not switched_off for kind in kinds)
