"""The equations of `einsum` that ONNX or its runtime rejects. They are written out with one letter for each axis.

For operands of rank 3 and 2, `...nd,...de->...ne` becomes `and,de->ane`.
"""

from __future__ import annotations

import string
from collections import Counter
from collections.abc import Sequence

from .._core.builder import Builder
from .._core.registry import lowers
from .._core.value import Value

_DOTS = "..."


class _Equation:
    def __init__(self, text: str, ranks: Sequence[int]) -> None:
        operands, arrow, result = text.replace(" ", "").partition("->")
        self._operands = operands.split(",")
        self._has_a_result = bool(arrow)
        self._result = result if arrow else self._implied_result()
        # How many axes the dots of each operand stand for.
        self._spans = [rank - len(each.replace(_DOTS, "")) for each, rank in zip(self._operands, ranks)]

    def _implied_result(self) -> str:
        counts = Counter("".join(self._operands).replace(_DOTS, ""))
        return _DOTS + "".join(sorted(letter for letter, count in counts.items() if count == 1))

    def fault(self) -> str | None:
        spans = {span for each, span in zip(self._operands, self._spans) if _DOTS in each}
        if len(spans) > 1:
            return "ONNX needs `...` to stand for the same number of axes in each operand"
        if any(spans) and _DOTS not in self._result:
            return "ONNX Runtime does not sum over `...`"
        if not self._has_a_result and any(map(str.isupper, "".join(self._operands))):
            return "ONNX Runtime takes no capital letters without `->`"
        return None

    def written_out(self) -> str:
        unused = [letter for letter in string.ascii_letters if letter not in "".join(self._operands)]
        leading = "".join(unused[: max(self._spans)])
        # Axes are broadcast from the right.
        operands = [
            each.replace(_DOTS, leading[len(leading) - span :]) for each, span in zip(self._operands, self._spans)
        ]
        return ",".join(operands) + "->" + self._result.replace(_DOTS, leading)


def _fault(b: Builder, equation: str, tensors: list[Value]) -> str | None:
    if not isinstance(equation, str) or not isinstance(tensors, list):  # a script may compute either
        return None
    ranks = [each.rank for each in tensors if each.rank is not None]
    if len(ranks) < len(tensors) or not b.has("Einsum"):
        return None
    return _Equation(equation, ranks).fault()


@lowers("einsum", fault=_fault)
def einsum(b: Builder, equation: str, tensors: list[Value]) -> Value:
    ranks = list(map(b.rank, tensors))
    return b.op("Einsum", *tensors, equation=_Equation(equation, ranks).written_out())
