"""Keeping ONNX Runtime from breaking a file with `y.to(dtype) * rsqrt(v)`, as in an RMS norm.

It turns `Mul(y, Div(1, s))` into `Div(y, s)`, and overlooks that new use of `y`. If it goes on to remove the maker of
`y` for doing nothing, the file does not load.

    Div(1, s)    becomes    Reciprocal(s)
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from .protos import Survey

if TYPE_CHECKING:
    import onnx

    from .file import File

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}
_TO_THE_END = 2**63 - 1


def find(survey: Survey) -> set[str]:
    found = set()
    for product in (each for each in survey.nodes if each.op_type == "Mul"):
        makers = [survey.makers.get(name) for name in product.input]
        for quotient, other in (makers, reversed(makers)):
            if quotient is None or other is None or not _is_a_reciprocal(survey, quotient):
                continue
            if _does_nothing(survey, other) and _is_visited_later(survey, other, than=quotient):
                found.add(quotient.output[0])
    return found


def use_the_operator(file: File, names: Collection[str]) -> None:
    for node in file.nodes_that_make(names):
        if node.op_type == "Div":
            b = file.builder(node)
            file.replace(node, b.op("Reciprocal", b.wrap(node.inputs[1])))


def _is_a_reciprocal(survey: Survey, node: onnx.NodeProto) -> bool:
    if node.op_type != "Div" or survey.numbers(node.input[0]) != [1]:
        return False
    one = survey.facts(node.input[0])
    return one.rank == 0 and one.dtype is not None and one.dtype.is_floating_point


def _does_nothing(survey: Survey, node: onnx.NodeProto) -> bool:
    if node.op_type in _NEUTRAL:
        return [_NEUTRAL[node.op_type]] in map(survey.numbers, node.input)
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
