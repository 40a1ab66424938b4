"""Rolling the loops of one run under torch.export."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NoReturn, Protocol

import torch
from torch.fx import Node

from ..._core import calls
from ..._core.locations import is_the_users
from ..._core.questions import Axis, Run
from ..._core.rolling import CannotRoll, Rolling
from .. import private_torch
from ..capture import callers
from ..capture.open_graph import OpenGraph
from . import assignment, iterables, markers
from .body import nodes_after
from .loop import Loop

_JOINS = (torch.stack, torch.cat, torch.concat, torch.concatenate)


class Watched(Protocol):
    graph: OpenGraph
    axes: dict[str, Axis]

    @property
    def is_watching(self) -> bool: ...

    def forget_the_graph(self) -> None:
        """Its nodes have been rewired."""


class Roller:
    def __init__(self, watched: Watched, run: Run, rolling: Rolling, is_possible: bool) -> None:
        self._watched = watched
        self._run = run
        self._rolling = rolling
        self._is_allowed = is_possible and rolling.is_allowed
        self.start_again()

    def start_again(self) -> None:
        self._loops: list[Loop] = []
        self._unfinished: list[str] = []  # the places of the loops that have begun and not ended
        self._bodies: list[Loop] = []  # that are in a round with a symbolic index, from the outside in
        self._fillers: dict[int, Loop] = {}  # by the ids of those tensors
        self._answers_on_sizes: dict[private_torch.Expression, bool] = {}
        self._failure: CannotRoll | None = None

    @property
    def is_in_a_body(self) -> bool:
        return bool(self._bodies)

    @property
    def has_rolled(self) -> bool:
        return bool(self._loops)

    def give_up(self, cause: str) -> NoReturn:
        """In a body. This stands even if C++ code on the way clears the exception."""
        self._failure = CannotRoll(self._bodies[-1].where, cause)
        raise self._failure

    def takes(self, count: torch.SymInt) -> bool:
        if not self._is_allowed or not self._watched.is_watching or private_torch.is_constant(count):
            return False
        if not is_the_users(callers.calling_frame().f_code.co_filename):
            return False
        self._rolling.is_tried = True
        return True

    def over_a_tensor(
        self, original: Callable[[torch.Tensor], Iterator[torch.Tensor]], tensor: torch.Tensor
    ) -> Iterator[object]:
        """Around `Tensor.__iter__`."""
        rows = iterables.rows_of(tensor, lambda: original(tensor))
        if rows is None:
            return original(tensor)
        if not iterables.is_wanted_by_a_for():
            self._run.link_builtins("zip", "enumerate")
        return iter(rows)

    def rounds(
        self, count: torch.SymInt, item_at: iterables.ItemAt, plain: Callable[[], Iterable[object]]
    ) -> Iterator[object]:
        frame = callers.calling_frame()
        if frame.f_code.co_flags & inspect.CO_GENERATOR:  # its rounds go on in code that we do not see
            yield from plain()
            return
        # These are questions like the model's own, so no body is ever run zero times.
        if not count > 1:
            if count > 0:
                yield item_at(0)
            return

        where = callers.where()
        self._unfinished.append(where)
        yield item_at(0)
        loop = Loop(len(self._loops), count, frame, self._watched.graph.tracer, where)
        self._loops.append(loop)
        self._bodies.append(loop)
        if self._run.lengthens_loops:
            yield item_at(loop.begin_round(markers.SPARE))
            loop.end_spare_round()
            del self._loops[loop.number + 1 :]  # those inside that round
            self._fillers.update(dict.fromkeys(map(id, loop.fillers), loop))
        yield item_at(loop.begin_round(markers.INDEX))
        loop.end_body()
        self._bodies.pop()
        self._unfinished.pop()
        if not self._bodies:
            self._run.on_fix("for", "a Python loop becomes a Loop", where)
        self._watched.forget_the_graph()

    def note_answer(self, condition: private_torch.Expression, answer: bool) -> None:
        """To a question about the inputs' sizes, which is the same in every round."""
        self._answers_on_sizes[condition] = answer

    def truth_in_a_body(self, truth: torch.Tensor | torch.SymBool) -> bool:
        """`i > 0` is true in every body, and `i > 1` only in some."""
        if isinstance(truth, torch.Tensor):
            return self.answer_in_a_body(None)
        expression = private_torch.expression_of(truth)
        is_on_axes = all(symbol.name in self._watched.axes for symbol in expression.free_symbols)
        if not is_on_axes and private_torch.is_certain(truth):
            return True
        if not is_on_axes and private_torch.is_certain(torch.sym_not(truth)):
            return False
        return self.answer_in_a_body(expression)

    def answer_in_a_body(self, condition: private_torch.Expression | None) -> bool:
        if condition not in self._answers_on_sizes:
            self.give_up(f"the branch in {callers.where()} may go either way from one round to the next")
        return self._answers_on_sizes[condition]

    def in_place_of(
        self, function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
    ) -> torch.Tensor | None:
        """The result of a call that joins the pieces of a list, or writes at the index. None for any other call."""
        if function in _JOINS and self._loops:
            joined = self._joined(function, calls.bind(function, args, kwargs) or {})
            if joined is not None:
                return joined
        if self._fillers:
            for each in private_torch.flat_arguments(args, dict(kwargs)):
                if id(each) in self._fillers:
                    cause = "a list that it adds to is used otherwise than by one torch.stack or torch.cat after it"
                    raise CannotRoll(self._fillers[id(each)].where, cause)
        if function is torch.Tensor.__setitem__ and self._bodies and assignment.has_a_symbolic_place(args[1]):
            return assignment.assign(*args)  # type: ignore[arg-type]
        return None

    def _joined(self, function: Callable[..., object], arguments: calls.Arguments) -> torch.Tensor | None:
        dim = arguments.get("dim", 0)
        ended = [loop for loop in self._loops if loop not in self._bodies]
        for loop in ended:
            for pieces in loop.pieces:
                place = pieces.place_among(arguments.get("tensors", ()))
                if place is None or (function is torch.stack and not pieces.are_alike):
                    continue
                last_before = next(reversed(self._watched.graph.tracer.graph.nodes))
                join = pieces.stacked if function is torch.stack else pieces.concatenated
                joined = join(place, dim, loop.body.slots)
                loop.body.slots += 1
                loop.body.inside.update(nodes_after(last_before))
                return joined
        return None

    def finish(self, returned: Collection[Node]) -> None:
        """When the model has returned these."""
        if self._failure:
            raise self._failure
        if self._unfinished:
            raise CannotRoll(self._unfinished[0], "it may end before its last round")
        for loop in self._loops:
            loop.body.check_what_follows(returned)

    def identity(self) -> Hashable:
        """Of what each round hands to the next, which the results' own lineage does not reach."""
        graph = self._watched.graph
        leaves = [node for loop in self._loops for node in loop.body.carrying]
        return tuple(map(graph.identity, leaves))

    @property
    def first_place(self) -> str:
        return self._loops[0].where
