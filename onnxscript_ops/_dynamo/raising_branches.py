"""Telling from a frame's bytecode that one side of a condition does nothing but raise."""

from __future__ import annotations

import ast
import dis
import functools
import linecache
from collections.abc import Iterable
from types import CodeType, FrameType

_RAISES = ("RAISE_VARARGS", "RERAISE")
_ONLY_CONVERTS = ("TO_BOOL", "EXTENDED_ARG", "NOP")
# Whatever else a check does leaves nothing behind.
_EFFECTS = ("STORE_", "DELETE_", "RETURN_", "YIELD_", "POP_TOP", "FOR_ITER", "BEFORE_WITH", "SETUP_", "LOAD_SPECIAL")


def way_on(frame: FrameType) -> bool | None:
    """The truth value with which the condition that `frame` is testing avoids a side that only raises."""
    code = _Code(frame.f_code)
    at = max(position for position, each in enumerate(code.instructions) if each.offset <= frame.f_lasti)
    at += (
        2 if code.instructions[at].opname == "PRECALL" else code.instructions[at].opname.startswith("CALL")
    )  # bool(...)
    while code.instructions[at].opname in _ONLY_CONVERTS:
        at += 1
    jump = code.instructions[at]
    if not (jump.opname.startswith("POP_JUMP") and jump.opname.endswith(("TRUE", "FALSE"))):
        return None
    jumps_on, (following, target) = jump.opname.endswith("TRUE"), code.successors(at)
    for value, taken, other in ((jumps_on, target, following), (not jumps_on, following, target)):
        if code.only_checks(other, taken):
            return value
    return None


def _is_conditional(instruction: dis.Instruction) -> bool:
    return "JUMP" in instruction.opname and "_IF_" in instruction.opname


class _Code:
    def __init__(self, code: CodeType) -> None:
        self.instructions = list(dis.get_instructions(code))
        self._positions = {each.offset: position for position, each in enumerate(self.instructions)}

    def successors(self, at: int) -> list[int]:
        instruction = self.instructions[at]
        if instruction.opname in _RAISES or instruction.opname.startswith("RETURN_"):
            return []
        target = [self._positions[instruction.argval]] if instruction.opcode in (*dis.hasjrel, *dis.hasjabs) else []
        return target if "JUMP" in instruction.opname and not _is_conditional(instruction) else [at + 1, *target]

    def _reached(self, start: int, ends: Iterable[int] = ()) -> set[int]:
        pending, found = [start], set(ends)
        while pending:
            if (at := pending.pop()) not in found:
                found.add(at)
                pending += self.successors(at)
        return found.difference(ends)

    def only_checks(self, start: int, other: int) -> bool:
        """Whether every path from `start` raises, or joins `other` with nothing changed, as in `if a and b: raise`."""

        def names(positions: Iterable[int]) -> list[str]:
            return [self.instructions[at].opname for at in positions]

        def must_raise(at: int) -> bool:
            return not any(name.startswith(("RETURN_", "YIELD_")) for name in names(self._reached(at)))

        if must_raise(start) or must_raise(other):
            return not must_raise(other)
        between = self._reached(start, [other])
        raising = {at for at in between if must_raise(at)}
        return bool(raising) and not any(name.startswith(_EFFECTS) for name in names(between - raising))


def may_be_caught(frames: Iterable[FrameType]) -> bool:
    """Whether one of `frames` is in a `try` that goes on after an exception, which makes raising a computation."""
    sources = (("".join(linecache.getlines(frame.f_code.co_filename)), frame.f_lineno) for frame in frames)
    return any(line in _catching_lines(source) for source, line in sources)


@functools.lru_cache(maxsize=64)
def _catching_lines(source: str) -> frozenset[int]:
    lines: set[int] = set()
    for node in ast.walk(ast.parse(source)):
        recovers = isinstance(node, ast.Try) and any(not isinstance(each.body[-1], ast.Raise) for each in node.handlers)
        if recovers or (isinstance(node, ast.With) and any("suppress" in ast.dump(each) for each in node.items)):
            lines.update(range(node.body[0].lineno, node.body[-1].end_lineno + 1))  # type: ignore[attr-defined]
    return frozenset(lines)
