"""The conditions on a loop's index that have one answer in every round but the first, as `t > 0` has."""

from __future__ import annotations

import torch
from numpy.polynomial import Polynomial

from onnxscript_ops._interface import labels

from ...graph import facts, loop_markers
from ..size_conditions import COMPARISONS, POLYNOMIAL, SAME, as_arithmetic


class _NoLine(Exception):
    """A value is no linear function of one index."""


def is_settled(condition: torch.Value) -> bool:
    name, operands = as_arithmetic(condition.node())
    if name == SAME:
        return is_settled(operands[0])
    if name not in COMPARISONS:
        return False
    indices = set[torch.Value]()
    try:
        gap = (_line(operands[0], indices) - _line(operands[1], indices)).trim()
    except _NoLine:
        return False
    if len(indices) != 1 or gap.degree() != 1:
        return False
    (crossing,) = gap.roots()
    compare = COMPARISONS[name]
    return bool(float(crossing) <= 1 and compare(gap(1), 0) == compare(gap(2), 0))


def _line(value: torch.Value, indices: set[torch.Value]) -> Polynomial:
    """The value as a function of the index, which is added to `indices`."""
    node = value.node()
    if loop_markers.role_of(node) in (labels.INDEX, labels.SPARE_INDEX):
        indices.add(value)
        return Polynomial([0, 1])
    if node.kind() == "prim::Constant" and not facts.shape_of(value):
        return Polynomial([float(value.toIValue())])  # type: ignore[arg-type]
    name, operands = as_arithmetic(node)
    if name == SAME:
        return _line(operands[0], indices)
    if name not in POLYNOMIAL:
        raise _NoLine
    return POLYNOMIAL[name](*(_line(each, indices) for each in operands))  # type: ignore[return-value]
