"""Finding sizes of the inputs that lead to the other side of a branch."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch

from onnxscript_ops._interface import Axis, OnSizes, Sizes

_MOST_EXAMPLES = 3  # that are tried for one side
_MOST_SLOW_TRIES = 20  # for one set of axes
_EVERY_SIZE_UP_TO, _EVERY_PAIR_UP_TO = 1024, 32
# The model is run on the new inputs, so they may have this many times the example's elements, or else this many.
_MOST_GROWTH = 16
_AFFORDABLE = 2**13
_AFFORDABLE_ON_STAND_INS = 2**26


@dataclass(frozen=True)
class Answer:
    condition: OnSizes
    value: bool

    def fits(self, sizes: Sizes) -> bool:
        return self.condition.holds(sizes) == self.value


@dataclass(frozen=True)
class OtherSide:
    examples: Sequence[Sizes]
    is_reachable: bool  # it may be, even if no example was found


class Axes:
    """The dynamic axes of a model's inputs."""

    def __init__(self, axes: Sequence[Axis], runs_on_stand_ins: bool) -> None:
        self._axes = axes
        self._runs_on_stand_ins = runs_on_stand_ins
        self._shapes = {id(axis.tensor): axis.tensor.shape for axis in axes}  # a tracer would follow a later read
        self._affordable = _AFFORDABLE_ON_STAND_INS if runs_on_stand_ins else _AFFORDABLE
        self.example: Sizes = {axis.name: axis.size for axis in axes}
        self.enlarged: Sizes = self.example  # the sizes that have taken the example's place

    def _equal_to(self, name: str, sizes: Sizes) -> tuple[str, ...]:
        """Not the axes whose size this one has merely happened on, when the example was enlarged."""

        def is_by_chance(other: str) -> bool:
            return self.enlarged[other] == self.enlarged[name] and self.example[other] != self.example[name]

        return tuple(other for other in sizes if sizes[other] == sizes[name] and not is_by_chance(other))

    def _in_the_place_of(self, name: str, others: Sequence[str]) -> tuple[str, ...]:
        """Those that have its position in their tensors, as the batches of all inputs do."""
        dims = {axis.dim for axis in self._axes if axis.name == name}
        in_its_place = {axis.name for axis in self._axes if axis.dim in dims}
        return tuple(other for other in others if other in in_its_place)

    def resized(self, tensor: torch.Tensor, sizes: Sizes) -> torch.Tensor:
        """New positions repeat old ones, so that indices and masks stay valid."""
        result = tensor
        for axis in self._axes:
            if axis.tensor is tensor and sizes[axis.name] != axis.size:
                result = _with_length(result, axis.dim, axis.length(sizes[axis.name]))
        return result

    def find(self, wanted: Answer, earlier: Sequence[Answer], current: Sizes) -> OtherSide:
        """Look for sizes that give the `wanted` answer, and keep the `earlier` ones."""
        answers = [wanted, *earlier]
        examples = self._among(self._candidates(wanted, earlier, current), answers)
        if examples:
            return OtherSide(self._best_first(examples), is_reachable=True)
        starts = self._first_candidates(wanted, earlier, current)
        mended = (self._mended(sizes, set(wanted.condition.axes), _formulas(answers)) for sizes in starts)
        examples = self._among((itertools.islice(each, 1) for each in mended), answers)
        # Only a search of the condition's own axes is thorough enough to show that no size leads there.
        is_reachable = bool(starts) or not wanted.condition.is_formula
        return OtherSide(self._best_first(examples), is_reachable or self._may_be_a_rare_equality(wanted, current))

    def _best_first(self, examples: list[Sizes]) -> list[Sizes]:
        """torch.export may take an axis of 1 to be always 1, so a side for one token had better keep its batch."""
        if not self._runs_on_stand_ins:
            return examples
        return sorted(examples, key=lambda sizes: (0 in sizes.values(), list(sizes.values()).count(1)))

    def _among(self, groups: Iterable[Iterator[Sizes]], answers: Sequence[Answer]) -> list[Sizes]:
        """The first few sizes that give all the answers, and on which the model can be run."""
        slow = [answer for answer in answers if not answer.condition.is_formula]
        enough = 1 if slow else _MOST_EXAMPLES
        examples: list[Sizes] = []
        for candidates in groups:
            fitting = filter(_fitting_all(_formulas(answers)), candidates)
            for sizes in itertools.islice(fitting, _MOST_SLOW_TRIES):
                if sizes not in examples and self._is_affordable(sizes) and all(each.fits(sizes) for each in slow):
                    examples.append(sizes)
                if len(examples) == enough:
                    return examples
        return examples

    def _first_candidates(self, wanted: Answer, earlier: Sequence[Answer], current: Sizes) -> list[Sizes]:
        """Sizes that give the `wanted` answer, and keep those earlier ones that no other axis has a part in."""
        own = _decided_by(set(wanted.condition.axes), _formulas([wanted, *earlier]))
        groups = (filter(_fitting_all(own), group) for group in self._candidates(wanted, earlier, current))
        return [sizes for group in groups for sizes in itertools.islice(group, _MOST_EXAMPLES)]

    def _mended(self, sizes: Sizes, settled: set[str], formulas: Sequence[Answer]) -> Iterator[Sizes]:
        """`sizes`, with axes other than the `settled` ones changed until every answer fits.

        After a check that `mask == past + new`, the side for `new == 1` needs a shorter mask too.
        """
        broken = next((answer for answer in formulas if not answer.fits(sizes)), None)
        if broken is None:
            yield sizes
            return
        for name in sorted(set(broken.condition.axes) - settled):
            equals = tuple(other for other in self._equal_to(name, sizes) if other not in settled)
            for group in dict.fromkeys([equals, (name,)]):
                now_settled = settled.union(group)
                fits = _fitting_all([broken, *_decided_by(now_settled, formulas)])
                mended = next(filter(fits, self._with_other_size(group, _literals_in(formulas), sizes)), None)
                if mended:
                    yield from self._mended(mended, now_settled, formulas)

    def find_on_both_sides(self, wanted: Answer, earlier: Sequence[Answer], current: Sizes) -> OtherSide:
        """As `find`, but one example is larger than `current` and one smaller, where there are such."""
        found = self.find(wanted, earlier, current)
        names = sorted(wanted.condition.axes)
        smaller = [{**current, name: size} for name in names for size in _smaller_sizes(current[name])]
        smaller += [dict.fromkeys(current, size) for size in _smaller_sizes(min(current.values()))]
        fitting = (each for each in smaller if self._is_allowed(each) and wanted.fits(each))
        examples = [*found.examples[:1], *itertools.islice(filter(_fitting_all(earlier), fitting), 1)]
        return OtherSide([each for at, each in enumerate(examples) if each not in examples[:at]], found.is_reachable)

    def square_grids(self, names: Iterable[str], answers: Sequence[Answer], current: Sizes) -> Iterator[Sizes]:
        """Sizes that give the answers, with one of these axes as another square plus the same few extra tokens."""
        for name in sorted(names):
            side = math.isqrt(current[name])
            extra = current[name] - side**2
            for other in (side + 1, side + 2, 2 * side, side - 1, side // 2):
                sizes = {**current, **dict.fromkeys(self._equal_to(name, current), other**2 + extra)}
                is_usable = other > 1 and self._is_allowed(sizes) and self._is_affordable(sizes)
                if is_usable and all(answer.fits(sizes) for answer in answers):
                    yield sizes

    def with_fewer_ones(self, current: Sizes) -> Iterator[Sizes]:
        """First with 2 for every 1, then only for those in one position, since a single channel may have to stay."""
        ones = tuple(axis for axis in self._axes if current[axis.name] == 1 and axis.high > 1)
        positions = sorted({axis.dim for axis in ones})
        by_position = [tuple(axis for axis in ones if axis.dim == dim) for dim in positions]
        for group in filter(None, dict.fromkeys([ones, *by_position])):
            yield {**current, **{axis.name: 2 for axis in group}}

    def pinned(self, answers: Sequence[Answer], current: Sizes) -> set[str]:
        """The axes that can have no other size than now."""
        formulas = _formulas(answers)

        def is_pinned(name: str) -> bool:
            others = list(self._with_other_size([name], _literals_in(formulas), current))
            if any(map(_fitting_all(formulas), others)):
                return False
            starts = itertools.islice(filter(_fitting_all(_decided_by({name}, formulas)), others), _MOST_EXAMPLES)
            return not any(any(self._mended(sizes, {name}, formulas)) for sizes in starts)

        return {name for answer in formulas for name in answer.condition.axes if is_pinned(name)}

    def _may_be_a_rare_equality(self, wanted: Answer, current: Sizes) -> bool:
        """A search crosses every threshold, but can miss the few sizes at which two numbers meet."""
        if wanted.condition.answer_if_equal != wanted.value:
            return False
        candidates = itertools.chain.from_iterable(self._candidates(wanted, (), current))
        return not any(map(wanted.fits, candidates))

    def _candidates(self, wanted: Answer, earlier: Sequence[Answer], current: Sizes) -> Iterator[Iterator[Sizes]]:
        """For each set of axes that may change, its sizes from the likeliest to suit the model."""
        literals = _literals_in([wanted, *earlier])
        names = sorted(wanted.condition.axes)
        # Axes of different names must often be equal, so those that are equal now first change together.
        equals = [self._equal_to(name, current) for name in names]
        everything = tuple(dict.fromkeys(itertools.chain.from_iterable(equals)))
        alike = map(self._in_the_place_of, names, equals)
        for group in dict.fromkeys([*equals, *alike, *((name,) for name in names), everything]):
            yield self._with_other_size(group, literals, current)
        if wanted.condition.is_formula:
            for first, second in itertools.combinations(names, 2):
                pairs = itertools.product(range(_EVERY_PAIR_UP_TO, 0, -1), repeat=2)
                yield filter(self._is_allowed, ({**current, first: one, second: other} for one, other in pairs))

    def _with_other_size(self, names: Sequence[str], literals: set[int], current: Sizes) -> Iterator[Sizes]:
        if names:
            for size in _likely_sizes(current[names[0]], literals | set(current.values())):
                sizes = {**current, **dict.fromkeys(names, size)}
                if sizes != current and self._is_allowed(sizes):
                    yield sizes

    def _is_allowed(self, sizes: Sizes) -> bool:
        return all(axis.low <= sizes[axis.name] <= axis.high for axis in self._axes)

    def _is_affordable(self, sizes: Sizes) -> bool:
        shapes = {key: list(shape) for key, shape in self._shapes.items()}
        before = sum(map(math.prod, shapes.values()))
        for axis in self._axes:
            shapes[id(axis.tensor)][axis.dim] = axis.length(sizes[axis.name])
        return sum(map(math.prod, shapes.values())) <= max(_MOST_GROWTH * before, self._affordable)


def _likely_sizes(size: int, literals: set[int]) -> list[int]:
    """Multiples keep a size divisible. 1 and 0 are special to many operators, so they come after the likely ones."""
    multiples = [size * factor for factor in (2, 3, 4, 8)]
    nearby = [size + step for step in (1, 2, 4, 8, 16, 32, -1)]
    parts = [size // 2, size // 4, 2]
    numbers = sorted(abs(number) for number in literals)
    numbers += [first * second for first in numbers for second in numbers]
    numbers += [first // second for first in numbers for second in literals if second > 1]
    near_literals = [number + step for number in numbers for step in (0, 1, -1)]
    powers = [2**power + step for power in range(10, 32) for step in (0, -1)]
    likely = [each for each in (*multiples, *nearby, *parts) if each > 1]
    return list(dict.fromkeys([*likely, 1, 16 * size, *near_literals, *range(_EVERY_SIZE_UP_TO), *powers]))


def _smaller_sizes(size: int) -> list[int]:
    return [each for each in dict.fromkeys((size // 4, size // 2, size - 1, 2, 1)) if 0 < each < size]


def _formulas(answers: Sequence[Answer]) -> list[Answer]:
    """Those that are quick to test."""
    return [answer for answer in answers if answer.condition.is_formula]


def _decided_by(names: set[str], answers: Sequence[Answer]) -> list[Answer]:
    return [answer for answer in answers if names.issuperset(answer.condition.axes)]


def _literals_in(answers: Sequence[Answer]) -> set[int]:
    return {number for answer in answers for number in answer.condition.literals}


def _fitting_all(answers: Sequence[Answer]) -> Callable[[Sizes], bool]:
    return lambda sizes: all(answer.fits(sizes) for answer in answers)


def _with_length(tensor: torch.Tensor, dim: int, length: int) -> torch.Tensor:
    if tensor.size(dim) == 0:
        return tensor.new_zeros([*tensor.shape[:dim], length, *tensor.shape[dim + 1 :]])
    places = torch.arange(length, device=tensor.device) % tensor.size(dim)
    return tensor.detach().index_select(dim, places)
