"""Keeping ONNX Runtime from taking other arithmetic for a layer norm or an RMS norm.

It fuses `d / sqrt(mean(d ** 2) + eps)` over the last axes by its operators alone. It does not look at the order of
operands, at `keepdims`, or in every version at the exponent and `eps`. Where those are not a norm's:

    Sqrt(v)    becomes    Pow(v, 0.5)
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, NamedTuple

from .installed_runtime import is_older_than
from .protos import Survey

if TYPE_CHECKING:
    import onnx

    from .file import File


class _Spread(NamedTuple):
    """The nodes of `mean(d ** 2) + eps`."""

    sum: onnx.NodeProto
    mean: onnx.NodeProto
    power: onnx.NodeProto


def find(survey: Survey) -> set[str]:
    found = set()
    for root, other, is_the_divisor in _quotients_with_a_root(survey):
        spread = _spread_under(survey, root)
        if spread is None or not _reduces_the_last_axis(survey, spread.mean):
            continue
        if not any(_are_twins(survey, other, each) for each in spread.power.input):
            continue
        if not is_the_divisor or not _is_a_norms(survey, spread) or _is_off_center(survey, other):
            found.add(root.output[0])
    return found


def use_a_power(file: File, names: Collection[str]) -> None:
    for node in file.nodes_that_make(names):
        if node.op_type == "Sqrt":
            b = file.builder(node)
            (x,) = (file.described(b, each) for each in node.inputs if each)
            file.replace(node, b.op("Pow", x, b.like(0.5, x)))


def _quotients_with_a_root(survey: Survey) -> Iterator[tuple[onnx.NodeProto, str, bool]]:
    """Each Sqrt in one, the other operand, and whether the root is the divisor."""
    for node in survey.nodes:
        if node.op_type == "Div":
            dividend, divisor = node.input
            if root := _maker(survey, divisor, "Sqrt"):
                yield root, dividend, True
            if root := _maker(survey, dividend, "Sqrt"):
                yield root, divisor, False
        elif node.op_type == "Mul":  # by a reciprocal, which the runtime turns into a quotient first
            for factor, other in (node.input, reversed(node.input)):
                reciprocal = _maker(survey, factor, "Div")
                if reciprocal and (root := _maker(survey, reciprocal.input[1], "Sqrt")):
                    yield root, other, True


def _spread_under(survey: Survey, root: onnx.NodeProto) -> _Spread | None:
    total = _maker(survey, root.input[0], "Add")
    if total is None:
        return None
    for name in total.input:
        mean = _maker(survey, name, "ReduceMean")
        if mean and (power := _maker(survey, mean.input[0], "Pow")):
            return _Spread(total, mean, power)
    return None


def _is_a_norms(survey: Survey, spread: _Spread) -> bool:
    exponent = survey.behind_casts(spread.power.input[1])
    if survey.numbers(exponent) != [2] or _drops_an_axis(survey, spread.mean):
        return False
    # An older runtime puts 1e-5 in the place of any other `eps`.
    eps = survey.behind_casts(spread.sum.input[1])
    return len(survey.numbers(eps)) == 1 or not is_older_than((1, 32))


def _is_off_center(survey: Survey, name: str) -> bool:
    """As `mean(x) - x` is."""
    difference = _maker(survey, name, "Sub")
    if difference is None:
        return False
    first, second = (_maker(survey, each, "ReduceMean") for each in difference.input)
    if second is None:
        return first is not None
    return _drops_an_axis(survey, second)


def _are_twins(survey: Survey, first: str, second: str) -> bool:
    """One value, or two differences of the same operands."""
    one = _maker(survey, first, "Sub")
    other = _maker(survey, second, "Sub")
    if one and other:
        return set(one.input) == set(other.input)
    return survey.behind_casts(first) == survey.behind_casts(second)


def _reduces_the_last_axis(survey: Survey, mean: onnx.NodeProto) -> bool:
    rank = survey.facts(mean.input[0]).rank
    last_axes = {-1, rank - 1} if rank else {-1}
    return not last_axes.isdisjoint(survey.axes_of(mean))


def _drops_an_axis(survey: Survey, mean: onnx.NodeProto) -> bool:
    """Of several, so that the result is broadcast along another."""
    keeps_axes = all(each.i for each in mean.attribute if each.name == "keepdims")
    return not keeps_axes and survey.facts(mean.output[0]).rank != 0


def _maker(survey: Survey, name: str, op_type: str) -> onnx.NodeProto | None:
    """If it is of this type."""
    node = survey.makers.get(survey.behind_casts(name))
    return node if node is not None and node.op_type == op_type else None
