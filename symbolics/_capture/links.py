"""Keeping the numbers of `len(x)`, `max(n, 1)`, `math.sqrt(n)`, `x.item()` and their like linked to the graph."""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import CodeType, FrameType
from typing import Any

import numpy as np
import torch

from onnxscript_ops._interface import Cut, Patches, is_ours, is_the_users, iterables, takes_numbers_for_the_user

from . import conversions, dispatch, reductions
from .functions_of_sizes import item_of, stand_ins_for
from .lookups import Lookups
from .stack import Line, Stack

_DISPATCHERS = (
    "__len__",
    "__index__",
    "__array__",
    "__int__",
    "__float__",
    "int_",
    "handle_torch_function",
    "__torch_function__",
)


class Restart(BaseException):
    """The run has to begin again. It is no `Exception`, so that the model's own handlers let it pass."""


class Links:
    """Python's `len` makes a plain int of a size, and `max` a branch. So a module that needs it gets its own."""

    def __init__(self) -> None:
        self.are_allowed = True
        self.are_used = False
        self.has_arrays = False
        self.has_disguised_a_tensor = False  # as a list or an array
        self.lookups = Lookups()
        self.chunk_places: dict[str, bool] = {}  # the lines that call `chunk`, and whether the count is a branch there
        self.lines_with_whole_shapes: set[Line] = set()
        self.cases: dict[tuple[Line, ...], int] = {}  # the places where a number picks an item, and of how many
        self._has_tried_arrays = False
        self._undo = contextlib.ExitStack()
        self._wishes: dict[tuple[CodeType, tuple[str, ...]], FrameType] = {}
        self.converting_on_sides: set[int] = set()  # the modules that need our `int` only off the example's path
        self._converting: dict[int, dict[str, object]] = {}  # the modules in which `int` or `float` has lost a number

    def link_builtins(self, wanted: Sequence[str]) -> None:
        """In the module whose code is asking about a tensor."""
        asker = _asking_frame()
        if "int" in wanted:
            self._note_a_conversion(asker)
        if self._link(asker, wanted):
            raise Restart

    def note_a_wish(self, wanted: Sequence[str]) -> None:
        """For a run that cannot start again by itself, since the earlier ones would no longer be like it."""
        asker = _asking_frame()
        self._wishes.setdefault((asker.f_code, tuple(wanted)), asker)

    def grant_wishes(self) -> bool:
        """Returns whether anything is newly linked."""
        are_new = [self._link(asker, wanted) for (_, wanted), asker in self._wishes.items()]
        are_new += [self.note_a_side(asker) for (_, wanted), asker in self._wishes.items() if "int" in wanted]
        self._wishes.clear()
        return any(are_new)

    def note_a_side(self, frame: FrameType) -> bool:
        """One that converts a number, or tests its type. Returns whether its module is a new one to link."""
        self._note_a_conversion(frame)
        module = id(frame.f_globals)
        if not self.are_allowed or module not in self._converting or module in self.converting_on_sides:
            return False
        self.converting_on_sides.add(module)
        return True

    def branch_on_chunks(self, guarded_places: Iterable[str]) -> bool:
        """Returns whether that is new at one of them."""
        guarded = [where.rstrip(")") for where in guarded_places]  # a module's name may stand before a line
        plain = [line for line, is_a_branch in self.chunk_places.items() if not is_a_branch]
        new = [line for line in plain if any(where.endswith(line) for where in guarded)]
        self.chunk_places.update(dict.fromkeys(new, True))
        return bool(new)

    def branch_on_cases(self, counts: Mapping[tuple[Line, ...], int]) -> bool:
        """Returns whether that is new at one of these places."""
        new = {lines: count for lines, count in counts.items() if lines not in self.cases}
        self.cases.update(new)
        return bool(new)

    def compare_whole_shapes(self, places: Iterable[Stack]) -> bool:
        """Returns whether that is new at one of them."""
        new = {each.line for each in places if each.is_in_a_comparison} - self.lines_with_whole_shapes
        self.lines_with_whole_shapes |= new
        return bool(new)

    def _link(self, asker: FrameType, wanted: Sequence[str]) -> bool:
        if "dispatch" in wanted:
            return self._put(*dispatch.stand_ins_for(asker))
        has_new_arrays = "arrays" in wanted and self._link_arrays()
        return self._link_in(asker, wanted) or has_new_arrays

    def _link_in(self, frame: FrameType, wanted: Sequence[str]) -> bool:
        """Returns whether its module has got a new stand-in."""
        namespace = frame.f_globals
        links = {name: _LINKED[name] for name in wanted if name in _LINKED and name not in namespace}
        if "math" in wanted:
            links.update(stand_ins_for(frame))
        return is_the_users(frame.f_code.co_filename) and self._put(namespace, links)

    def _put(self, namespace: dict[str, object], links: Mapping[str, object]) -> bool:
        if not links or not self.are_allowed:
            return False
        for name, linked in links.items():
            if name in namespace:
                self._undo.callback(namespace.__setitem__, name, namespace[name])
            else:
                self._undo.callback(namespace.pop, name)
            namespace[name] = linked
        self.are_used = True
        return True

    def _link_extremes(self, error: TypeError) -> bool:
        """torch.export has a `max` and a `min` of its own, which fail on one tensor."""
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        innermost = next((each for each in reversed(frames) if is_the_users(each.f_code.co_filename)), None)
        if innermost is None:
            return False
        return self._link_in(innermost, [name for name in ("max", "min") if name in innermost.f_code.co_names])

    def _link_arrays(self) -> bool:
        """They get one try."""
        if not self.are_allowed or self._has_tried_arrays:
            return False
        self.has_arrays = True
        self._has_tried_arrays = True
        return True

    def change_after(self, error: Exception) -> bool:
        """Link more or less, since the example has failed. False once every way has been tried."""
        if isinstance(error, TypeError) and self._link_extremes(error):
            return True
        if self.has_arrays:
            self.has_arrays = False
            return True
        # NumPy may have made an array of objects, or a constructor that no watcher sees has rejected its arguments.
        if self._link_arrays():
            return True
        if self.are_used and self.are_allowed:  # the model may need a real int or float
            self.are_allowed = False
            self.undo()
            return True
        return False

    def _note_a_conversion(self, frame: FrameType) -> None:
        namespace = frame.f_globals
        if namespace.keys().isdisjoint(conversions.STAND_INS) and takes_numbers_for_the_user(frame.f_code):
            self._converting[id(namespace)] = namespace

    def note_failure(self, error: Exception) -> None:
        """The model may have rejected a dynamic size, which passes for our `int` and not for Python's."""
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if "int" in frame.f_code.co_names:  # which only spares needless runs
                self._note_a_conversion(frame)

    @property
    def can_link_conversions(self) -> bool:
        return self.are_allowed and bool(self._converting)

    def link_conversions(self) -> Callable[[], None]:
        """Those go in only after a whole run, with which the next can be compared. Gives what takes them out again."""
        undo = self._undo.enter_context(contextlib.ExitStack())
        for namespace in self._converting.values():
            namespace.update(conversions.STAND_INS)
            for name in conversions.STAND_INS:
                undo.callback(namespace.pop, name)
        self._converting.clear()
        patches = Patches()
        undo.callback(patches.undo)
        conversions.pass_for_plain_numbers(patches)
        return undo.close

    def undo(self) -> None:
        self._undo.close()


def _asking_frame() -> FrameType:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return next(frame for frame in frames if not is_ours(frame.f_code.co_filename) and not _dispatches(frame))


def _dispatches(frame: FrameType) -> bool:
    is_torchs = not is_the_users(frame.f_code.co_filename)
    is_numpys = frame.f_globals.get("__name__", "").startswith("numpy.")
    is_a_type_test = frame.f_code.co_name == "__instancecheck__"
    return is_numpys or is_a_type_test or (is_torchs and frame.f_code.co_name in _DISPATCHERS)


class _RangeType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, (range, iterables.CountedRange)) and type(instance) is not Cut

    def __call__(cls, *bounds: Any) -> Sequence[int]:
        if torch.jit.is_tracing():  # the later use of an item is seen, even inside a torch function
            bounds = tuple(item_of(each) if reductions.is_a_whole_number(each) else each for each in bounds)
        return iterables.range_of(bounds, functools.partial(_plain_range, *bounds))


def _plain_range(*bounds: Any) -> range:
    """With a step, many sizes give one range. Only its length then has to leave the graph."""
    if len(bounds) != 3 or type(bounds[0]) is not int or type(bounds[2]) is not int or bounds[2] <= 1:
        return range(*bounds)
    start, stop, step = bounds
    if type(stop) is int or isinstance(stop, np.integer):
        return range(*bounds)
    return range(start, start + operator.index((stop - start + (step - 1)) // step) * step, step)


_LINKED: dict[str, object] = {
    **reductions.STAND_INS,
    "range": _RangeType("range", (), {}),
    "zip": iterables.zip_of,
    "enumerate": iterables.enumerate_of,
}
