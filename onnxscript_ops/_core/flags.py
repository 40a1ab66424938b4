"""Giving the model a real `bool` for a comparison of sizes, where it may need one.

    self.attend(x, causal=n > 1)        and there        if causal is True:

During an export `n > 1` is a tensor or a symbol, and nobody hears of an `is`. But a run shows that the flag was
computed and then not used. The next run answers that comparison on the spot, as a question like any other.
"""

from __future__ import annotations

import dis
import functools
import itertools
from collections.abc import Iterable
from types import CodeType, FrameType

Place = tuple[CodeType, int]  # with the instruction
# Python asks for the answer next, so these only spare a run. The first leave no flag; `and` and `or` may pass it on.
_TESTS = ("POP_JUMP", "TO_BOOL", "UNARY_NOT")
_SHORT_CIRCUITS = ("JUMP_IF_FALSE_OR_POP", "JUMP_IF_TRUE_OR_POP", "COPY POP_JUMP", "COPY TO_BOOL")


class Flags:
    """What the runs of one export learn. Each place is settled by the first run that passes it and returns."""

    def __init__(self) -> None:
        self.plain: set[Place] = set()
        self._settled: set[Place] = set()
        self.start_a_run()

    def start_a_run(self) -> None:
        self._passed: set[Place] = set()
        self._in_doubt: set[Place] = set()
        self.unused: dict[int, tuple[object, Place]] = {}  # by the flag's id

    def must_be_a_bool(self, flag: object, frame: FrameType) -> bool:
        """`frame` is the user's, and has just computed it."""
        place = frame.f_code, frame.f_lasti
        following = _steps_after(*place)
        if place in self.plain or following.startswith(_SHORT_CIRCUITS):
            return True
        if place not in self._settled and not following.startswith(_TESTS):
            self._passed.add(place)
            self.unused[id(flag)] = flag, place
        return False

    def note_an_operand(self, item: object) -> None:
        self.unused.pop(id(item), None)

    def note_a_question(self, item: object, frame: FrameType) -> None:
        """The answer would be the same for a real bool, so a mere suspicion is enough."""
        if id(item) not in self.unused:
            return
        _, place = self.unused.pop(id(item))
        if _may_test_for_a_bool(place[0]) or _may_test_for_a_bool(frame.f_code):
            self._in_doubt.add(place)

    def learn_from_the_run(self, returned: Iterable[object]) -> bool:
        """Returns whether to run again."""
        for item in returned:
            self.note_an_operand(item)
        wanted = self._in_doubt | {place for _, place in self.unused.values()}
        self.plain |= wanted
        self._settled |= self._passed
        self.start_a_run()
        return bool(wanted)


@functools.lru_cache(maxsize=4096)
def _steps_after(code: CodeType, offset: int) -> str:
    """The names of the next two instructions."""
    later = (each.opname for each in dis.get_instructions(code) if each.offset > offset)
    steps = (name for name in later if name not in ("CALL", "EXTENDED_ARG"))
    return " ".join(itertools.islice(steps, 2))


@functools.lru_cache(maxsize=4096)
def _may_test_for_a_bool(code: CodeType) -> bool:
    """By `is True`, `case False` or `isinstance(flag, bool)`."""
    steps = list(dis.get_instructions(code))
    has_an_is = any(type(step.argval) is bool and later.opname == "IS_OP" for step, later in zip(steps, steps[1:]))
    loaded = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    return has_an_is or ("bool" in loaded and not loaded.isdisjoint(("isinstance", "type")))
