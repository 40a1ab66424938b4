"""The equations of `einsum` that ONNX or its runtime rejects. They are written out with one letter for each axis.

For operands of rank 3 and 2, `...nd,...de->...ne` becomes `and,de->ane`.
An axis of size 1 that is broadcast is left out.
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

    def written_out(self) -> tuple[list[str], str]:
        """The letters of each operand, and those of the result."""
        unused = [letter for letter in string.ascii_letters if letter not in "".join(self._operands)]
        leading = "".join(unused[: max(self._spans)])
        # Axes are broadcast from the right.
        operands = [
            each.replace(_DOTS, leading[len(leading) - span :]) for each, span in zip(self._operands, self._spans)
        ]
        return operands, self._result.replace(_DOTS, leading)

    def stretched_letters(self, tensors: Sequence[Value]) -> set[str]:
        """Those of the result whose first size is 1, and a later one not. ONNX infers the first for the result."""
        operands, result = self.written_out()
        sizes: dict[str, list[int | None]] = {letter: [] for letter in result}
        for letters, tensor in zip(operands, tensors):
            for axis, letter in enumerate(letters):
                if letter in sizes:
                    sizes[letter].append(tensor.static_size(axis))
        return {letter for letter, each in sizes.items() if each[0] == 1 and set(each) != {1}}


def _fault(b: Builder, equation: str, tensors: list[Value]) -> str | None:
    if not isinstance(equation, str) or not isinstance(tensors, list):  # a script may compute either
        return None
    ranks = [each.rank for each in tensors if each.rank is not None]
    if len(ranks) < len(tensors) or not b.has("Einsum"):
        return None
    parsed = _Equation(equation, ranks)
    if parsed.stretched_letters(tensors):
        return "ONNX infers a size of 1 for an axis that is broadcast"
    return parsed.fault()


@lowers("einsum", fault=_fault)
def einsum(b: Builder, equation: str, tensors: list[Value]) -> Value:
    parsed = _Equation(equation, list(map(b.rank, tensors)))
    operands, result = parsed.written_out()
    stretched = parsed.stretched_letters(tensors)
    terms = []
    inputs = []
    for letters, tensor in zip(operands, tensors):
        ones = [axis for axis, letter in enumerate(letters) if letter in stretched and tensor.static_size(axis) == 1]
        terms.append("".join(letter for axis, letter in enumerate(letters) if axis not in ones))
        inputs.append(b.squeeze(tensor, ones) if ones else tensor)
    return b.op("Einsum", *inputs, equation=",".join(terms) + "->" + result)
