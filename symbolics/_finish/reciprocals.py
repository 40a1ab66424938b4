"""Keeping ONNX Runtime from turning `Mul(y, Div(1, s))` into `Div(y, s)` where that goes wrong.

It overlooks that new use of `y`. If it goes on to remove the maker of `y` for doing nothing, as in the
`y.to(dtype) * rsqrt(v)` of an RMS norm, the file does not load. It also fuses integers, drops the axes of the 1,
and makes 1 of `int(1 / 49 * 49)`, which is 0 in Python.

    Div(1, s)    becomes    Reciprocal(s),    or for integers and axes    Neg(Div(-1, s))
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

import torch

from .protos import Survey

if TYPE_CHECKING:
    import onnx

    from .file import File

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}
_TO_THE_END = 2**63 - 1


def find(survey: Survey) -> set[str]:
    found = set()
    for product in (each for each in survey.nodes if each.op_type == "Mul"):
        for factor, other in (product.input, reversed(product.input)):
            quotient = survey.makers.get(survey.behind_casts(factor))
            if quotient is None or not _divides_one(survey, quotient):
                continue
            is_direct = factor == quotient.output[0]
            if _gives_another_result(survey, quotient, other) or (
                is_direct and _loses_its_maker(survey, quotient, other)
            ):
                found.add(quotient.output[0])
    return found


def hide(file: File, names: Collection[str]) -> None:
    for node in file.nodes_that_make(names):
        if node.op_type != "Div":
            continue
        b = file.builder(node)
        one, divisor = (file.described(b, each) for each in node.inputs if each)
        if one.rank == 0 and one.dtype is not None and one.dtype.is_floating_point:
            file.replace(node, b.op("Reciprocal", divisor))
        else:
            file.replace(node, b.op("Neg", b.op("Div", b.op("Neg", one), divisor)))


def _divides_one(survey: Survey, node: onnx.NodeProto) -> bool:
    return node.op_type == "Div" and survey.numbers(survey.behind_casts(node.input[0])) == [1]


def _gives_another_result(survey: Survey, quotient: onnx.NodeProto, other: str) -> bool:
    one = survey.facts(quotient.input[0])
    if one.dtype in (torch.int32, torch.int64):
        return True
    ranks = [survey.facts(name).rank for name in (quotient.input[1], other)]
    if one.dtype == torch.float64 and ranks == [0, 0]:  # as Python's floats are, which may be rounded next
        return True
    return one.rank is not None and all(rank is not None and rank < one.rank for rank in ranks)


def _loses_its_maker(survey: Survey, quotient: onnx.NodeProto, other: str) -> bool:
    maker = survey.makers.get(other)
    return maker is not None and _does_nothing(survey, maker) and _is_visited_later(survey, maker, than=quotient)


def _does_nothing(survey: Survey, node: onnx.NodeProto) -> bool:
    if node.op_type in _NEUTRAL:
        return any(survey.numbers(name) == [_NEUTRAL[node.op_type]] for name in node.input)
    if node.op_type == "Slice":
        return [survey.numbers(name) for name in node.input[1:3]] == [[0], [_TO_THE_END]]
    if node.op_type == "Cast":
        return survey.facts(node.input[0]).dtype == survey.facts(node.output[0]).dtype
    if node.op_type == "Expand":
        keeps_its_shape = survey.facts(node.input[0]).shape == survey.facts(node.output[0]).shape
        return keeps_its_shape and bool(survey.numbers(node.input[1]))
    return node.op_type in ("Identity", "Dropout")


def _is_visited_later(survey: Survey, node: onnx.NodeProto, than: onnx.NodeProto) -> bool:
    """The runtime visits a node after its sources, and of two sources it takes the file's last one first."""
    order = [each.output[0] for each in survey.nodes if each.output]
    earlier = order[: order.index(than.output[0])]
    if node.output[0] not in earlier:
        return False
    sources = set(than.input)
    for name in reversed(earlier):
        if sources.intersection(survey.makers[name].output):
            sources.update(survey.makers[name].input)
    return node.output[0] not in sources
