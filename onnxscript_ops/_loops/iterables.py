"""What a `for` statement gets in the place of a `range`, `zip` or `enumerate` whose length changes with the input."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import inspect
import opcode
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol, Union, cast

import numpy as np
import torch

from .._core.locations import calling_frame
from .._core.patching import Hook
from .._core.questions import StandIn

if TYPE_CHECKING:
    from typing_extensions import TypeGuard

Index = Union[int, "torch.SymInt"]  # torch 1.13 lacks that class, and in a trace a linked number passes for an int
ItemAt = Callable[[Index], object]
ITERATE = Hook(lambda: torch.Tensor, "__iter__", "self", "a loop over a tensor with a dynamic first axis")
STARTS_A_FOR = opcode.opmap["GET_ITER"]


class Roller(Protocol):
    @property
    def may_roll_here(self) -> bool:
        """In the code that is running."""

    @property
    def is_in_a_body(self) -> bool: ...

    def takes(self, count: Index) -> bool:
        """Whether a loop of this many rounds is to be rolled."""

    def as_a_number(self, size: object) -> Index:
        """In a trace, a size is a tensor."""

    def can_stack(self, tensors: Sequence[torch.Tensor]) -> bool:
        """Whether the rounds of a loop that has ended have added to these, and all have one shape."""

    def stands_for_numbers(self, tensors: Sequence[torch.Tensor]) -> bool:
        """Whether they can be stacked, and what the rounds have added were Python's numbers."""

    def stacked(self, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        """Those of all rounds."""

    def link_list(self) -> None:
        """Python's `list` may be about to count the items, and ours need not."""

    def at_least_one(self, count: Any) -> Index: ...

    def shorter(self, first: Any, second: Any) -> Index: ...

    def rounds(self, count: Index, item_at: ItemAt, plain: Callable[[], Iterable[object]]) -> Iterator[object]:
        """The items of those rounds that Python has to run."""


_roller: contextvars.ContextVar[Roller | None] = contextvars.ContextVar("roller", default=None)


@contextlib.contextmanager
def rolled_by(roller: Roller) -> Iterator[None]:
    token = _roller.set(roller)
    try:
        yield
    finally:
        _roller.reset(token)


def has_grown_in_a_loop(items: object) -> TypeGuard[list[torch.Tensor]]:
    """Python then holds the tensors of only two of its rounds, and `torch.stack` gives those of all."""
    roller = _roller.get()
    return roller is not None and type(items) is list and roller.can_stack(items)


def holds_a_loops_numbers(items: object) -> TypeGuard[list[torch.Tensor]]:
    """As `has_grown_in_a_loop`, where the tensors stand for Python's numbers. Their floats have no dtype yet."""
    roller = _roller.get()
    return roller is not None and type(items) is list and roller.stands_for_numbers(items)


def of_all_rounds(grown: list[torch.Tensor]) -> torch.Tensor:
    """`torch.stack`, also where no watcher would see that call."""
    roller = _roller.get()
    assert roller is not None
    return roller.stacked(grown)


def gathered(items: Iterable[Any]) -> Iterable[Any]:
    """A generator's items in a list, so that its loop can be rolled as that of a list comprehension."""
    if _roller.get() is None or not inspect.isgenerator(items):
        return items
    pieces = []
    for item in items:
        pieces.append(item.clone() if isinstance(item, torch.Tensor) else item)  # a later round may write to it
    return pieces


def is_in_a_body() -> bool:
    """Of a loop that is being rolled, where there can be no branch on its index."""
    roller = _roller.get()
    return roller is not None and roller.is_in_a_body


def is_wanted_by_a_for() -> bool:
    """Other takers of an iterator, such as `islice`, may count its items where we cannot see that."""
    frame = calling_frame()
    return frame.f_code.co_code[frame.f_lasti] == STARTS_A_FOR


class TensorInDisguise(StandIn):
    """Stands for a list or a NumPy array, whose numbers are those of `tensor`."""

    tensor: torch.Tensor

    def rows(self) -> Iterable[object] | None:
        """As `rows_of` gives them."""
        return None


def tensor_behind(given: object) -> torch.Tensor | None:
    if isinstance(given, TensorInDisguise):
        return given.tensor
    if holds_a_loops_numbers(given):
        return of_all_rounds(given)
    return None


def _before_a_count() -> None:
    roller = _roller.get()
    if roller:
        roller.link_list()


class _Counted:
    """`plain` makes the iterable that Python would have, which fixes the count."""

    def __init__(self, length: Index, item_at: ItemAt, plain: Callable[[], Any]) -> None:
        self.length = length
        self.item_at = item_at
        self.plain = functools.cache(plain)

    def __iter__(self) -> Iterator[object]:
        roller = _roller.get()
        if roller and is_wanted_by_a_for() and roller.takes(self.length):
            return roller.rounds(self.length, self.item_at, self.plain)
        _before_a_count()
        return iter(self.plain())


class _CountedIterator(_Counted):
    """It can be gone through once."""

    _is_started = False

    def __iter__(self) -> Iterator[object]:
        if self._is_started:
            return self.plain()
        self._is_started = True
        return super().__iter__()

    def __next__(self) -> object:
        self._is_started = True
        return next(self.plain())


class CountedRange(_Counted, Sequence):
    def __len__(self) -> int:
        _before_a_count()
        return len(self.plain())

    def __getitem__(self, place: Any) -> Any:
        return self.plain()[place]

    def __eq__(self, other: object) -> bool:
        return self.plain() == other

    def __hash__(self) -> int:
        return hash(self.plain())

    def __reversed__(self) -> _CountedIterator:
        last = self.length - 1
        kind = _WholeNumberIterator if isinstance(self, _WholeNumbers) else _CountedIterator
        return kind(self.length, lambda index: self.item_at(last - index), lambda: reversed(self.plain()))


class _WholeNumbers(CountedRange):
    """Its `item_at` is arithmetic, which takes a tensor of places too."""


class _WholeNumberIterator(_CountedIterator):
    """Over those."""

    def use_up(self) -> None:
        self._is_started = True
        self.plain = functools.cache(lambda: iter(()))


def take_the_numbers(given: object) -> torch.Tensor | None:
    """Of a `range` whose length changes with the input. An iterator over one is then used up."""
    if isinstance(given, _WholeNumberIterator) and not given._is_started:
        given.use_up()
    elif not isinstance(given, _WholeNumbers):
        return None
    places = torch.arange(given.length, dtype=torch.int64)
    return cast(torch.Tensor, given.item_at(cast(Index, places)))


class Indices(_WholeNumbers):
    """`range(n)` or `np.arange(n)`, which need not become plain numbers to index a tensor."""

    def __array__(self, *args: Any, **kwargs: Any) -> object:
        return np.asarray(self.plain(), *args, **kwargs)


def indices_up_to(count: Any, plain: Callable[[], Any]) -> Any:
    """`count` may be a linked number of a trace, too."""
    is_a_linked_int = issubclass(type(count), StandIn) and isinstance(count, int)
    if is_a_linked_int or _is_rolled(count):
        return Indices(count, lambda index: index, plain)
    return plain()


def range_of(bounds: Sequence[Any], plain: Callable[[], range]) -> range | CountedRange:
    """`range(*bounds)`."""
    if len(bounds) == 1:
        return indices_up_to(bounds[0], plain)
    if _roller.get() is None or not 1 <= len(bounds) <= 3:
        return plain()
    if not all(isinstance(each, (int, torch.SymInt)) for each in bounds):
        return plain()
    given = slice(*bounds)
    start = 0 if given.start is None else given.start
    step = 1 if given.step is None else given.step
    if type(step) is not int or step == 0:
        return plain()
    if step > 0:
        count = (given.stop - start + (step - 1)) // step
    else:
        count = (start - given.stop + (-step - 1)) // -step
    if not _is_rolled(count):
        return plain()
    return _WholeNumbers(count, lambda index: start + index * step, plain)


def rows_of(
    tensor: torch.Tensor,
    plain: Callable[[], Iterator[object]],
    as_an_item: Callable[[torch.Tensor], object] = lambda row: row,
) -> _Counted | None:
    """None unless a loop over the tensor is to be rolled."""
    roller = _roller.get()
    if roller is None or not roller.may_roll_here or tensor.dim() == 0:
        return None
    length = roller.as_a_number(tensor.size(0))
    if not roller.takes(length):
        return None
    return _Counted(length, lambda index: as_an_item(tensor.select(0, index)), plain)  # type: ignore[arg-type]


def zip_of(*iterables: Any, **options: bool) -> Iterator[object]:
    """`zip`, for a module in which it is linked."""
    roller = _roller.get()
    parts = [each for each in map(_counted, iterables) if each is not None]
    if not roller or not parts or len(parts) != len(iterables) or any(options.values()):
        return zip(*iterables, **options)
    count = functools.reduce(roller.shorter, (each.length for each in parts))
    return _CountedIterator(count, lambda index: tuple(each.item_at(index) for each in parts), lambda: zip(*iterables))


def enumerate_of(iterable: Any, start: int = 0) -> Iterator[object]:
    """`enumerate`, for a module in which it is linked."""
    part = _counted(iterable)
    if part is None:
        return enumerate(iterable, start)
    return _CountedIterator(
        part.length, lambda index: (start + index, part.item_at(index)), lambda: enumerate(iterable, start)
    )


def _counted(iterable: object) -> _Counted | None:
    if isinstance(iterable, torch.Tensor):
        return rows_of(iterable, lambda: iter(iterable))
    if isinstance(iterable, TensorInDisguise):
        return _counted(iterable.rows())
    if holds_a_loops_numbers(iterable):
        numbers = of_all_rounds(iterable)
        return rows_of(numbers, lambda: iter(iterable), torch.Tensor.item) if numbers.dim() == 1 else None
    if isinstance(iterable, _CountedIterator) and iterable._is_started:
        return None
    if isinstance(iterable, _Counted):
        return iterable
    return None


def _is_rolled(count: Any) -> bool:
    roller = _roller.get()
    return roller is not None and roller.takes(count)
