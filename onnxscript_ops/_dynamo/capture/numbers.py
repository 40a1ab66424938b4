"""Giving Python the plain value of a symbolic number, during one run under torch.export."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable
from types import CodeType
from typing import Any, NamedTuple, Protocol, Union

import torch

from ..._core import aten, whole_numbers
from ..._core.calls import Arguments
from ..._core.locations import takes_numbers_for_the_user, users_line
from ..._core.patching import Patches
from ..._core.questions import FUNCTIONS_OF_FLOATS, Condition, Run
from .. import private_torch, programs
from ..loops.roller import ExportedRoller
from . import callers
from .assumptions import FIXED_SIZE, PINNED_ARGUMENT, Finding
from .conditions import ExportedCondition, SizeFormula, Surroundings, marker
from .example_values import UNKNOWN, ExampleValues
from .habits import Habits, Pin

_Plain = Union[bool, int, float]
_MOST_PIECES_TRIED = 256
FIXED = "a number that follows from stored tensors is fixed at export"


class _Told(NamedTuple):
    counts: set[private_torch.Expression]  # the symbols in the question
    answer: bool


class Watched(Surroundings, Protocol):
    constants: ExampleValues
    example: ExampleValues
    formulas: dict[int, private_torch.Expression]
    loops: ExportedRoller

    @property
    def is_watching(self) -> bool: ...

    def note(self, condition: ExportedCondition) -> None: ...

    def ask(self, truth: torch.SymBool) -> bool: ...


def listen_for_numpy(run: Run, patches: Patches) -> None:
    """`np.sqrt(n)` looks for a method of that name, which is our cue to link it."""

    def method(number: object, **options: object) -> None:
        run.link_builtins("math")
        raise TypeError(f"NumPy cannot compute with the dynamic size {number}")

    for owner, name in itertools.product((torch.SymInt, torch.SymFloat), (*FUNCTIONS_OF_FLOATS, "round")):
        patches.add(owner, name, method)


def add_what_numbers_have(patches: Patches) -> None:
    patches.add(torch.SymInt, "__divmod__", lambda size, other: (size // other, size % other))
    patches.add(torch.SymInt, "__rdivmod__", lambda size, other: (other // size, other % size))
    patches.put(torch.SymFloat, "is_integer", _is_integer)
    patches.put(torch.SymFloat, "__bool__", lambda number: bool(number != 0))  # torch's fixes the number
    for owner in (torch.SymInt, torch.SymFloat, torch.SymBool):
        patches.add(owner, "__deepcopy__", lambda number, memo: number)


def follow_bit_operations(patches: Patches) -> None:
    """torch fixes the size for `bit_length`, and cannot write `^` into a program."""

    def bit_length(_: object, size: torch.SymInt) -> object:
        length = whole_numbers.bit_length(torch.scalar_tensor(size, dtype=torch.int64)).item()
        torch._check(length >= 0)
        return length

    def exclusive_or(original: Callable[[object, object], object], size: Any, other: Any) -> object:
        if not isinstance(other, (int, torch.SymInt)):
            return original(size, other)
        return (size | other) - (size & other)

    for name, wrapper in (("bit_length", bit_length), ("__xor__", exclusive_or), ("__rxor__", exclusive_or)):
        if hasattr(torch.SymInt, name):
            patches.wrap(torch.SymInt, name, wrapper)


def divide_as_python(patches: Patches) -> None:
    """torch rounds the quotient down, which makes 30 of `3 // 0.1`. Python goes by the exact remainder, and has 29."""

    def divide(original: Callable[[object, object], object], number: object, other: object) -> object:
        return _floored(number, other) if _may_be_rounded(other) else original(number, other)

    def divide_by(original: Callable[[object, object], object], number: object, other: object) -> object:
        is_for_us = _may_be_rounded(number) and isinstance(other, (int, float))
        return _floored(other, number) if is_for_us else original(number, other)

    for owner in (torch.SymInt, torch.SymFloat):
        patches.wrap(owner, "__floordiv__", divide)
        patches.wrap(owner, "__rfloordiv__", divide_by)


def _may_be_rounded(divisor: object) -> bool:
    if type(divisor) is float:
        return not aten.is_exact_in_float32(divisor)
    return type(divisor) is torch.SymFloat


def _floored(dividend: Any, divisor: Any) -> object:
    dividend = torch.sym_float(dividend)
    multiple = dividend - dividend % divisor
    return torch.sym_float(round(multiple / divisor))


def _is_integer(number: torch.SymFloat) -> object:
    """In place of that method of a symbolic float, which torch.export cannot write into a program."""
    return number == torch.sym_float(math.floor(number))


class Numbers:
    """A `number` here is the inside of a SymInt or a SymFloat."""

    def __init__(self, watched: Watched, run: Run, habits: Habits, widest_float: torch.dtype) -> None:
        self._watched = watched
        self._run = run
        self._habits = habits
        self._widest_float = widest_float
        self.assumed_by_torch: list[Finding] = []
        self.fixed_at: dict[private_torch.Expression, str] = {}  # where the value of each size was first needed
        self.untold: list[tuple[torch.SymBool, bool]] = []  # answers that torch.export gets only if it needs them
        self._told: list[_Told] = []
        self.undecided: torch.SymBool | None = None  # the last truth about the data that torch.export has needed
        self.failure: Exception | None = None  # that stands if the model returns

    def value_of(self, number: Any, tell_torch: Callable[[], _Plain]) -> _Plain:
        """`tell_torch` is torch's own way, which assumes the example's value."""
        if number.pytype is int and self._watched.is_watching and not self._watched.loops.is_in_a_body:
            case = self._run.case_of(lambda each: self._watched.ask(private_torch.outside_of(number) == each))
            if case is not None:
                return case
        is_size = number.pytype is not bool and number.hint is not None and number.expr.free_symbols
        if is_size and private_torch.fixes_a_size(number):
            self._note_a_pin(number)
        if is_size and self._watched.is_watching:
            return self._of_sizes(number, tell_torch)
        if is_size and number.pytype is float:
            self._note_a_kernels_float(number)
        try:
            return tell_torch()
        except Exception as error:
            if not private_torch.is_about_data(error):
                raise
            if self.untold:
                self.tell(*self.untold.pop())
                return self.value_of(number, tell_torch)
            value = self._unknown_to_torch(number, error)
            if value is None:
                raise
            return value

    def tell(self, truth: torch.SymBool, answer: bool) -> None:
        """Let torch.export rely on the answer to a question about the data."""
        self._told.append(_Told(private_torch.first_symbols_in(truth), answer))
        private_torch.assume_value(truth.node, answer)

    def answers_relied_on(self, results: Iterable[torch.fx.Node]) -> tuple[bool, ...]:
        """Two paths with the same calls still differ in these, since torch takes an operator apart by what it knows."""
        if not self._told:
            return ()
        graph = self._watched.graph
        conditions = [node for node in graph.nodes() if node.target is marker()]
        tests = Counter(count for node in conditions for count in graph.counts_behind(node))
        used = {count for count, times in tests.items() if times > 1}  # once by its own question
        used.update(*map(graph.counts_behind, results))
        return tuple(answer for counts, answer in self._told if not used.isdisjoint(counts))

    def _unknown_to_torch(self, number: Any, error: Exception) -> _Plain | None:
        """A value for a number that hangs on data, or None to let torch.export's error stand."""
        if self._watched.loops.is_in_a_body:
            if not self._watched.is_watching:  # an operator may do without, as torch's cache of shapes does
                return None
            self._run.link_builtins("int", "float", "math")
            self._watched.loops.give_up(f"in {users_line()}, Python needs a number that changes from round to round")
        if self._watched.is_watching and (value := self._of_stored_tensors(number)) is not None:
            self._run.on_fix("aten::item", FIXED, users_line())
            private_torch.assume_value(number, value)
            return value
        if number.pytype is bool:
            return self._truth_for_torch(private_torch.outside_of(number))
        if not self._watched.is_watching:  # an operator needs it
            self._habits.lost_number_at = users_line()
            return None
        self._link_loops(callers.taking_code())
        self._run.link_builtins("int", "float", "math")
        value = self._of_data(number)
        if value is not None or self._run.is_example:
            return value
        # It may be wanted only for a check's message.
        self.failure = error
        self._run.note_unknown_number()
        return number.pytype(1)

    def _truth_for_torch(self, truth: torch.SymBool) -> bool | None:
        if not self._watched.is_watching:  # an operator needs it, and will be called again
            self.undecided = truth
            return None
        # As in `max(x.item(), 1.0)`, for which the exporter's strict capture needs no branch.
        self._habits.lost_number_at = users_line()
        if not self._habits.guards_every_number:
            return None
        return self._watched.ask(truth)

    def _of_sizes(self, number: Any, tell_torch: Callable[[], _Plain]) -> _Plain:
        """Python takes a number made of dynamic sizes. `tell_torch` gives it and fixes the sizes, as torch would."""
        expression = private_torch.has_value(number.expr, number.pytype(number.hint))
        if not all(symbol.name in self._watched.axes for symbol in expression.free_symbols):
            return tell_torch()
        taker = callers.taking_code()
        if not takes_numbers_for_the_user(taker):
            self.assumed_by_torch.append(Finding(expression, users_line(), PINNED_ARGUMENT))
            return tell_torch()
        self._run.link_builtins("math")
        self._link_loops(taker)
        if private_torch.fixes_a_size(number) and not self._habits.guards_every_number:
            # That fails the capture for most axes. A Dim.AUTO, and one of size 1, may stay dynamic in the file.
            self._habits.lost_number_at = users_line()
            asked = self._run.count_questions()
            self.assumed_by_torch.append(Finding(expression, users_line(), FIXED_SIZE, questions_before=asked))
            return tell_torch()
        self._run.link_builtins("int", "float", "arrays")
        taken, keep = self._take(number.pytype(number.hint), is_from_data=False)
        keep(SizeFormula(expression, self._watched.axes, self._watched.formulas))
        return taken

    def _note_a_kernels_float(self, number: Any) -> None:
        """The graph keeps the symbol, but the operator's decomposition will have the example's number."""
        expression = private_torch.has_value(number.expr, float(number.hint))
        self.assumed_by_torch.append(Finding(expression, users_line(), PINNED_ARGUMENT, is_in_the_translation=True))

    def _link_loops(self, taker: CodeType) -> None:
        if "range" in taker.co_names:  # which only spares needless runs
            self._run.link_builtins("range", "zip", "enumerate")

    def _note_a_pin(self, number: Any) -> None:
        (symbol,) = number.expr.free_symbols
        axis = self._watched.axes.get(symbol.name)
        where = users_line()
        self.fixed_at.setdefault(symbol, where)
        if axis and self._run.is_example:
            is_a_loop = callers.is_in_a_loop_over_a_tensor()
            self._habits.pins.append(Pin(where, axis.tensor, axis.dim, is_a_loop))

    def _of_data(self, number: Any) -> _Plain | None:
        """None where it is not to be had."""
        self._habits.lost_number_at = users_line()
        if not self._habits.guards_every_number or private_torch.is_in_a_constructor():
            return None
        dtype = self._widest_float if number.pytype is float else torch.int64
        tensor = torch.scalar_tensor(private_torch.outside_of(number), dtype=dtype)
        value = self._watched.example.of(private_torch.node_of(self._watched.graph.tracer, tensor))
        if not isinstance(value, torch.Tensor):
            return None
        with aten.eager_mode(), aten.without_function_modes():
            plain = value.item()
        self._run.note_unknown_number()
        taken, keep = self._take(plain, is_from_data=True)
        condition = ExportedCondition(tensor == plain, self._watched)
        keep(condition)
        self._watched.note(condition)
        return taken

    def unbind(self, arguments: Arguments | None, as_called: Callable[[], object]) -> object:
        """As in a loop over `nonzero()`."""
        if arguments is None or not arguments["input"].dim():
            return as_called()
        x = arguments["input"]
        dim = arguments.get("dim", 0)
        length = x.shape[dim]
        is_from_data = aten.is_symbolic(length) and aten.is_from_the_data(length)
        if not is_from_data or (count := self._of_data(length.node)) is None:
            return as_called()
        if self._run.is_trial:  # a huge count would show no more
            count = min(count, _MOST_PIECES_TRIED)
        places = (torch.full([1], place, device=x.device) for place in range(int(count)))
        return tuple(x.index_select(dim, place).squeeze(dim) for place in places)  # `select` would ask for the length

    def _take(self, plain: _Plain, is_from_data: bool) -> tuple[_Plain, Callable[[Condition], None]]:
        with aten.eager_mode(), aten.without_function_modes():
            dtype = torch.float64 if isinstance(plain, float) else torch.int64
            example = torch.tensor(plain, dtype=dtype)
            taken, keep = self._run.take_number(example, is_from_data)
            return taken.item(), keep

    def _of_stored_tensors(self, number: Any) -> _Plain | None:
        """None unless it follows from those alone."""
        graph = self._watched.graph
        reads = dict[object, torch.fx.Node]()
        for node in graph.nodes():
            if programs.name_of(node) in ("aten::item", "aten::_local_scalar_dense"):
                reads.setdefault(private_torch.symbol_of(node.meta.get("val")), node)
        values = {}
        for symbol in number.expr.free_symbols:
            if symbol not in reads or graph.varies(reads[symbol]):
                return None
            values[symbol] = self._watched.constants.of(reads[symbol])
        if any(each is UNKNOWN for each in values.values()):
            return None
        return number.pytype(number.expr.subs({symbol: each + 0 for symbol, each in values.items()}))  # type: ignore[operator]
