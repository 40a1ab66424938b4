"""A number as the first of two operands, as in `torch.mul(0.5, x)` and `n % lengths`.

Most translations expect a tensor there, and so do our formulas. They get one of rank 0.
"""

from __future__ import annotations

import torch

from ..._core import aten
from ..._formulas.formula import Call
from ..._formulas.library.common import as_a_tensor
from ..._objects.structure import SYMBOLIC

_NUMBERS = int, float, *SYMBOLIC
_ARITHMETIC = "add", "sub", "subtract", "mul", "multiply", "div", "divide", "true_divide", "floor_divide"
# These have an overload for a number, which takes only a constant.
_FOR_CONSTANTS = "pow", "remainder", "bitwise_and", "bitwise_or", "bitwise_xor"


def needs_a_tensor(call: Call) -> bool:
    if len(call.args) < 2 or not isinstance(call.args[0], _NUMBERS) or not isinstance(call.args[1], torch.Tensor):
        return False
    name = call.name.removeprefix("aten::")
    return name in _ARITHMETIC or (name in _FOR_CONSTANTS and aten.is_symbolic(call.args[0]))


def call_with_a_tensor(call: Call) -> torch.Tensor:
    number, other, *rest = call.args
    operator = getattr(torch.ops.aten, call.name.removeprefix("aten::"))
    return operator(as_a_tensor(number, beside=other), other, *rest, **call.kwargs)
