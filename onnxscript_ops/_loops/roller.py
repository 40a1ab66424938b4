"""Rolling the loops of one run: the part that is the same for both exporters."""

from __future__ import annotations

import abc
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, Generic, NoReturn, Protocol, TypeVar

import torch

from .._core import calls
from .._core.locations import calling_frame, is_the_users, users_line
from .._core.questions import Run
from .._core.rolling import CannotRoll, Rolling
from . import cuts, iterables
from .iterables import Index
from .joins import JOINS, EndedLoop, GrownList
from .lists import Pieces
from .number_lists import GrowingNumbers


class Loop(EndedLoop, Protocol):
    """One loop, from the end of its first round."""

    where: str
    fillers: list[torch.Tensor]  # which stand for the pieces of many rounds, in a trial
    pieces: Sequence[Pieces]  # once it has ended
    lists_of_numbers: Sequence[GrowingNumbers]  # likewise


OwnLoop = TypeVar("OwnLoop", bound=Loop)
Count = TypeVar("Count")


class Roller(abc.ABC, Generic[OwnLoop, Count]):
    """`Count` is the exporter's type for a whole number that changes with the input."""

    def __init__(self, run: Run, rolling: Rolling, is_possible: bool) -> None:
        self._run = run
        self._rolling = rolling
        self._is_allowed = is_possible and rolling.is_allowed
        self._is_cutting = False
        self.start_again()

    def start_again(self) -> None:
        self._loops: list[OwnLoop] = []
        self._unfinished: list[str] = []  # the places of the loops that have begun and not ended
        self._bodies: list[OwnLoop] = []  # that are in a round with a symbolic index, from the outside in
        self._fillers: dict[int, OwnLoop] = {}  # by the ids of those tensors
        self._numbers: dict[int, OwnLoop] = {}  # by the ids of the tensors that stand in lists for numbers
        self._failure: CannotRoll | None = None

    @abc.abstractmethod
    def _varies(self, count: object) -> bool:
        """Whether it is a number of this run that changes with the input."""

    @abc.abstractmethod
    def as_a_number(self, size: object) -> Index: ...

    @abc.abstractmethod
    def at_least_one(self, count: Count) -> Index: ...

    @abc.abstractmethod
    def shorter(self, first: Count, second: Count) -> Index:
        """Of two counts."""

    @abc.abstractmethod
    def _new_loop(self, count: Count, frame: FrameType, where: str) -> OwnLoop: ...

    @abc.abstractmethod
    def _later_rounds(self, loop: OwnLoop) -> Iterator[Index]:
        """The indices of those that Python has to run."""

    @property
    def is_in_a_body(self) -> bool:
        return bool(self._bodies)

    @property
    def has_rolled(self) -> bool:
        return bool(self._loops)

    @property
    def first_place(self) -> str:
        return self._loops[0].where

    def give_up(self, cause: str) -> NoReturn:
        """In a body. This stands even if C++ code on the way clears the exception."""
        self._failure = CannotRoll(self._bodies[-1].where, cause)
        raise self._failure

    def give_up_on_a_branch(self) -> NoReturn:
        self.give_up(f"the branch in {users_line()} may go either way from one round to the next")

    @property
    def may_roll_here(self) -> bool:
        return self._is_allowed and is_the_users(calling_frame().f_code.co_filename)

    def takes(self, count: object) -> bool:
        if not self._varies(count) or not self.may_roll_here:
            return False
        self._rolling.is_tried = True
        return True

    def link_list(self) -> None:
        if "list" in calling_frame().f_code.co_names:  # which only spares needless runs
            self._run.link_builtins("int", "arrays")

    def over_a_tensor(
        self, original: Callable[[torch.Tensor], Iterator[torch.Tensor]], tensor: torch.Tensor
    ) -> Iterator[object]:
        """Around `Tensor.__iter__`."""
        rows = iterables.rows_of(tensor, lambda: original(tensor))
        if rows is None:
            return original(tensor)
        if not iterables.is_wanted_by_a_for():
            self._run.link_builtins("zip", "enumerate", "sum", "any", "all", "max", "min")
        return iter(rows)

    def rounds(self, count: Any, item_at: iterables.ItemAt, plain: Callable[[], Iterable[object]]) -> Iterator[object]:
        frame = calling_frame()
        if _yields_to_unseen_code(frame):
            if _may_sum_a_list(frame):
                self._run.link_builtins("sum")
            yield from plain()
            return
        for index in self._indices(count, frame):
            yield item_at(index)

    def _indices(self, count: Any, frame: FrameType) -> Iterator[Index]:
        # These are questions like the model's own, so no body is ever run zero times.
        if not count > 1:
            if count > 0:
                yield 0
            return

        if _may_sum_a_list(frame):
            self._run.link_builtins("sum", "len")
        where = users_line()
        self._unfinished.append(where)
        yield 0
        loop = self._new_loop(count, frame, where)
        self._loops.append(loop)
        self._bodies.append(loop)
        for index in self._later_rounds(loop):
            self._fillers.update(dict.fromkeys(map(id, loop.fillers), loop))
            yield index
        self._bodies.pop()
        self._unfinished.pop()
        self._prepare_for_lists_of_numbers(loop)
        if not self._bodies:
            self._run.on_fix("for", "a Python loop becomes a Loop", where)

    def _prepare_for_lists_of_numbers(self, loop: OwnLoop) -> None:
        for each in loop.lists_of_numbers:
            self._numbers.update(dict.fromkeys(map(id, each.pieces), loop))
        if loop.lists_of_numbers:
            self._run.link_builtins("arrays", "len", "sum", "max", "min", "zip", "enumerate")
        elif any(each.rank == 0 for each in loop.pieces):  # which a constructor takes for numbers
            self._run.link_builtins("arrays")

    def in_place_of(
        self, function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
    ) -> object:
        """The result of a call that cuts a tensor for a loop, or joins the pieces of a list. None for any other."""
        if function in cuts.CUTTERS and self.may_roll_here and not self._is_cutting and cuts.may_be_looped_over():
            return self._cut(function, args, kwargs)
        if function in JOINS and self._loops:
            joined = self._joined(function, calls.bind(function, args, kwargs) or {})
            if joined is not None:
                return joined
        if self._fillers or self._numbers:
            self._reject_stand_ins_among((*args, *kwargs.values()))
        return None

    def _reject_stand_ins_among(self, given: object) -> None:
        if type(given) is list or type(given) is tuple:
            for each in given:
                self._reject_stand_ins_among(each)
        loop = self._fillers.get(id(given)) or self._numbers.get(id(given))
        if loop:
            raise CannotRoll(loop.where, "a list that it adds to is used otherwise than to make one tensor after it")

    def _cut(self, function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]) -> object:
        def plain() -> object:
            self._is_cutting = True
            try:
                return function(*args, **kwargs)
            finally:
                self._is_cutting = False

        arguments = calls.bind(function, args, kwargs)
        found = arguments and cuts.count_and_pieces(cuts.CUTTERS[function], arguments, self)
        if not found or not self.takes(found[0]):
            return None
        return cuts.Cut(*found, plain, self._run.link_builtins)

    def _joined(self, function: Callable[..., object], arguments: calls.Arguments) -> torch.Tensor | None:
        tensors = arguments.get("tensors") or arguments.get("sequences") or ()
        for grown in self._lists_among(tensors):
            joined = JOINS[function](grown, arguments)
            if joined is not None:
                return joined
        return None

    def can_stack(self, tensors: Sequence[torch.Tensor]) -> bool:
        return self._stackable(tensors) is not None

    def stands_for_numbers(self, tensors: Sequence[torch.Tensor]) -> bool:
        return bool(tensors) and id(tensors[0]) in self._numbers and self.can_stack(tensors)

    def stacked(self, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        grown = self._stackable(tensors)
        assert grown is not None
        return grown.join(Pieces.stacked, 0)

    def _stackable(self, tensors: Sequence[torch.Tensor]) -> GrownList | None:
        whole = (each for each in self._lists_among(tensors) if each.has_only_pieces)
        return next((each for each in whole if each.pieces.can_be_stacked), None)

    def _lists_among(self, tensors: Sequence[torch.Tensor]) -> Iterator[GrownList]:
        """Of the loops that have ended."""
        ended = [loop for loop in self._loops if loop not in self._bodies]
        for loop in ended:
            for pieces in loop.pieces:
                place = pieces.place_among(tensors)
                if place is not None:
                    yield GrownList(loop, pieces, place)

    def _require_an_orderly_end(self) -> None:
        """When the model has returned."""
        for each in (each for loop in self._loops for each in loop.lists_of_numbers):
            each.give_back()
        if self._failure:
            raise self._failure
        if self._unfinished:
            raise CannotRoll(self._unfinished[0], "it may end before its last round")


def _yields_to_unseen_code(frame: FrameType) -> bool:
    """A generator's rounds go on in whatever takes its items."""
    is_gathered = frame.f_back is not None and frame.f_back.f_code is iterables.gathered.__code__
    return bool(frame.f_code.co_flags & inspect.CO_GENERATOR) and not is_gathered


def _may_sum_a_list(frame: FrameType) -> bool:
    """This only spares needless runs. A comprehension may have a frame of its own."""
    return any(each and "sum" in each.f_code.co_names for each in (frame, frame.f_back))
