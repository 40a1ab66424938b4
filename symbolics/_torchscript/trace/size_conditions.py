"""Reading a traced condition as arithmetic on the sizes of the inputs.

The tracer keeps no formula for the size of a tensor inside the model. The probe tells it at a few sizes of the inputs.
Where those values fit a product of input sizes, that is its formula. Any other size is probed again for each question.
"""

from __future__ import annotations

import hashlib
import itertools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Optional, cast

import torch

from onnxscript_ops._interface import OnSizes, Sizes

from ..graph import facts, other_sizes
from ..graph.probe import Probe
from .open_trace import OpenTrace

_Number = Optional[float]  # None where the model fails
_FEWEST_POINTS = 3  # that a formula must fit
_MOST_FACTORS = 3


def _divide(a: float, b: float, rounding: str | None = None) -> float:
    if rounding is None:
        return a / b
    if rounding == "floor":
        return a // b
    return math.trunc(a / b)


POLYNOMIAL: dict[str, Callable[..., float]] = {
    "add": lambda a, b, alpha: a + alpha * b,
    "sub": lambda a, b, alpha: a - alpha * b,
    "rsub": lambda a, b, alpha: b - alpha * a,
    "mul": operator.mul,
    "neg": operator.neg,
}
COMPARISONS: dict[str, Callable[..., float]] = {name: getattr(operator, name) for name in "eq ne lt le gt ge".split()}
_OPERATORS: dict[str, Callable[..., float]] = {
    **POLYNOMIAL,
    **COMPARISONS,
    "div": _divide,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "reciprocal": lambda a: 1 / a,
    "pow": operator.pow,
    "abs": abs,
    "ceil": math.ceil,
    "floor": math.floor,
    "trunc": math.trunc,
    "round": round,
    **{name: getattr(math, name) for name in ("sqrt", "log", "log2", "log10")},
    "where": lambda condition, a, b: a if condition else b,
    "maximum": max,
    "minimum": min,
    "and": operator.and_,
    "or": operator.or_,
    "logical_not": operator.not_,
}
_UNCHANGING = {"Int", "NumToTensor", "ScalarImplicit", "clone", "detach", "reshape"}
SAME = "same"  # the operation of a node that leaves a number as it is
_WIDE_TYPES = (torch.int64, torch.float32, torch.float64)


class NoArithmetic(Exception):
    """The condition needs the elements of a tensor."""


@dataclass(frozen=True, eq=False)
class _Step:
    key: str  # equal for steps that are computed alike
    compute: Callable[..., _Number]  # from the values of the operands, or else from the inputs' sizes
    operands: Sequence[_Step] = ()
    name: str = ""
    axes: frozenset[str] = frozenset()
    is_formula: bool = True


def is_plainly_static(trace: OpenTrace, raw: torch.Value) -> bool:
    """Whether a number is arithmetic on static sizes. Most are, and this spares them the lineage."""
    pending = [raw]
    seen = set[torch.Value]()
    while pending:
        value = pending.pop()
        name = value.node().kind().partition("::")[2]
        if name == "size":
            if trace.probe.static_number(value) is None:
                return False
        elif name != "Constant" and name not in _OPERATORS and name not in _UNCHANGING:
            return False
        elif value not in seen:
            seen.add(value)
            pending += facts.inputs_of(value.node())
            if facts.shape_of(value):  # a tensor with axes may be written to through a view
                return False
    return True


def is_static(trace: OpenTrace, size: Hashable) -> bool:
    """For one of the lineage's sources, other than the data."""
    try:
        return not _read_size(trace.probe, cast(torch.Value, size)).axes
    except NoArithmetic:
        return False


def read_condition(trace: OpenTrace, raw: torch.Value) -> OnSizes | None:
    """None if it is the same at every size."""
    steps = _steps(trace, raw)
    last = steps[-1]
    axes = {axis for step in steps for axis in step.axes}
    if not axes or _has_a_fixed_gap(steps, trace.probe):
        return None

    def holds(sizes: Sizes) -> bool | None:
        value = _values(steps, sizes)[last]
        if value is None:
            return None
        return bool(value)

    constants = [step.compute({}) for step in steps if not step.operands and not step.axes]
    literals = {int(each) for each in constants if isinstance(each, (int, float)) and math.isfinite(each)}
    answer_if_equal = {"eq": True, "ne": False}.get(last.name)
    is_formula = all(step.is_formula for step in steps)
    origin = None if is_formula else trace.lineage.identity(raw)
    return OnSizes(last.key, holds, axes, literals, answer_if_equal, is_formula, origin)


def _steps(trace: OpenTrace, condition: torch.Value) -> list[_Step]:
    """Each after its operands."""
    lineage = trace.lineage
    probe = trace.probe
    made: dict[torch.Value, _Step] = {}
    pending = [condition]
    while pending:
        raw = pending.pop()
        node = raw.node()
        if raw in made:
            continue
        sources = lineage.sources(raw)
        if not sources:
            made[raw] = _literal(probe, raw)
        elif node.kind() in facts.READS_NO_ELEMENTS:
            made[raw] = _read_size_closely(probe, raw)
        elif all(is_static(trace, size) for size in sources):
            made[raw] = _literal(probe, raw)
        else:
            name, operands = as_arithmetic(node)
            missing = [each for each in operands if each not in made]
            if name != SAME and name not in _OPERATORS:  # the probe can still compute it
                made[raw] = _probed(probe, raw)
            elif missing:
                pending += [raw, *missing]
            elif name == SAME:
                made[raw] = made[operands[0]]
            else:
                made[raw] = _operation(name, [made[each] for each in operands])
    return list(dict.fromkeys(made.values()))


def as_arithmetic(node: torch.Node) -> tuple[str, list[torch.Value]]:
    """What a node does to numbers, and to which."""
    name = node.kind().partition("::")[2].strip("_")
    inputs = facts.inputs_of(node)
    if name in _UNCHANGING or (name == "to" and _is_widening(node)):
        return SAME, inputs[:1]
    if name == "to" and facts.read(node.output()).dtype == torch.int64:
        return "trunc", inputs[:1]
    return name, inputs


def _is_widening(cast: torch.Node) -> bool:
    before = facts.read(cast.inputsAt(0)).dtype
    after = facts.read(cast.output()).dtype
    return before in _WIDE_TYPES and after in _WIDE_TYPES[_WIDE_TYPES.index(before) :]


def _operation(name: str, operands: Sequence[_Step]) -> _Step:
    key = hashlib.sha256(repr([name, *(each.key for each in operands)]).encode()).hexdigest()
    return _Step(key, _OPERATORS[name], operands, name)


def _literal(probe: Probe, raw: torch.Value) -> _Step:
    if raw.node().kind() == "prim::Constant" and not facts.is_tensor(raw):  # such as a rounding mode
        return _constant(cast(float, raw.toIValue()))
    value = probe.number_at(raw, probe.sizes)
    if value is None:
        raise NoArithmetic
    return _constant(value)


def _constant(value: float) -> _Step:
    return _Step(repr(value), lambda sizes: value)


def _read_size(probe: Probe, raw: torch.Value) -> _Step:
    """A size of a tensor inside the model, as a formula of the inputs' sizes if one fits."""
    size = probe.static_number(raw)
    if size is not None:
        return _constant(size)
    return _read_from_samples(probe, raw)


def _read_from_samples(probe: Probe, raw: torch.Value, more_samples: Sequence[Sizes] = ()) -> _Step:
    samples = [*probe.samples, *probe.samples_of_one, *probe.smallest_samples(raw), *more_samples]
    values = [probe.number_at(raw, sizes) for sizes in samples]
    if values[0] is None:  # it comes from the data
        raise NoArithmetic
    known = [(sizes, value) for sizes, value in zip(samples, values) if value is not None]
    axes = [axis for axis in probe.sizes if not _is_seen_not_to_matter(axis, known)]
    if not axes:
        return _constant(values[0])
    for count in range(1, _MOST_FACTORS + 1):
        for factors in itertools.combinations_with_replacement(axes, count):
            formula = _fitted(factors, known)
            if formula is not None:
                return formula
    return _Step(repr(values), lambda sizes: probe.number_at(raw, sizes), axes=frozenset(axes), is_formula=False)


def _read_size_closely(probe: Probe, raw: torch.Value) -> _Step:
    """For a condition. On a path that fails for odd sizes, the usual samples take `n // 2 * 2` for `n`."""
    static = probe.static_number(raw)
    if static is not None:
        return _constant(static)
    size = _read_from_samples(probe, raw)
    one_larger = probe.all_at_once(other_sizes.one_larger)
    if size.is_formula and probe.number_at(raw, one_larger) is not None:
        return size
    finer = list(probe.uneven_samples)
    fails_for_some_remainders = any(probe.number_at(raw, sizes) is None for sizes in (one_larger, *finer))
    if fails_for_some_remainders:
        finer += probe.with_one_other_remainder(sorted(size.axes or probe.sizes))
    return _read_from_samples(probe, raw, finer)


def _probed(probe: Probe, raw: torch.Value) -> _Step:
    """Any other number, which may change at sizes that no sample shows."""
    if probe.number_at(raw, probe.sizes) is None:
        raise NoArithmetic
    return _Step(
        raw.debugName(), lambda sizes: probe.number_at(raw, sizes), axes=frozenset(probe.sizes), is_formula=False
    )


def _is_seen_not_to_matter(axis: str, known: Sequence[tuple[Sizes, float]]) -> bool:
    """The first of `known` is the example. A size may follow an axis in steps, or only beyond some bound."""
    example, size = known[0]
    changed = [(sizes, value) for sizes, value in known if sizes[axis] != example[axis]]
    alone = [value for sizes, value in changed if {**sizes, axis: example[axis]} == example]
    if not changed or any(value != size for value in alone):
        return False
    if all(value == size for _, value in changed):
        return True
    # Some other axis must explain the change.
    return bool(alone) and any(value != size for sizes, value in known if sizes[axis] == example[axis])


def _fitted(factors: Sequence[str], known: Sequence[tuple[Sizes, float]]) -> _Step | None:
    """`scale * product of factors + offset` in whole numbers, if that gives every known value."""

    def product(sizes: Sizes) -> int:
        return math.prod(sizes[axis] for axis in factors)

    points = sorted({(product(sizes), value) for sizes, value in known})
    if len({x for x, _ in points}) < _FEWEST_POINTS:
        return None
    (first_x, first_y), (last_x, last_y) = points[0], points[-1]
    scale = (last_y - first_y) // (last_x - first_x)
    offset = first_y - scale * first_x
    if any(scale * x + offset != y for x, y in points):
        return None
    key = f"{scale} * {factors} + {offset}"
    return _Step(key, lambda sizes: scale * product(sizes) + offset, axes=frozenset(factors))


def _values(steps: Sequence[_Step], sizes: Sizes) -> dict[_Step, _Number]:
    """From the first step that has no value on, none has."""
    values: dict[_Step, _Number] = dict.fromkeys(steps)
    for step in steps:
        arguments: Sequence[object] = [values[each] for each in step.operands]
        if not step.operands:
            arguments = [sizes]
        try:
            values[step] = step.compute(*arguments)
        except (ArithmeticError, TypeError, ValueError):
            break
        if step.axes and values[step] is None:
            break
    return values


def _has_a_fixed_gap(steps: Sequence[_Step], probe: Probe) -> bool:
    """As in `tokens == height * width`. Sums and products that agree at sizes so far apart agree everywhere."""
    *inner, last = steps
    if last.name not in COMPARISONS:
        return False
    left, right = last.operands
    if left.key == right.key:
        return True
    if any(step.operands and step.name not in POLYNOMIAL for step in inner):
        return False

    def gap_at(sizes: Sizes) -> _Number:
        values = _values(steps, sizes)
        first, second = values[left], values[right]
        if first is None or second is None:
            return None
        return first - second

    gap = gap_at(probe.sizes)
    if gap is None or any(gap_at(sizes) != gap for sizes in probe.samples):
        return False
    others = list(probe.samples_of_one)
    if not all(step.is_formula for step in inner):
        others += probe.uneven_samples
    return all(gap_at(sizes) in (gap, None) for sizes in others)
