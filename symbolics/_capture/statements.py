"""The statement that a function of the model is running. It only suggests what to ask, and a run then decides."""

from __future__ import annotations

import dis
import functools
from types import CodeType, FrameType

_MAKE_A_SET = {"BUILD_SET", "SET_ADD"}
_MAKE_A_TABLE = {*_MAKE_A_SET, "BUILD_MAP", "BUILD_CONST_KEY_MAP", "MAP_ADD"}
_FILL_IN_A_LOOP = {"SET_ADD", "MAP_ADD"}
_LOAD_A_LITERAL = ("LOAD_CONST", "LOAD_SMALL_INT")
_END_A_STATEMENT = ("STORE_", "POP_TOP")


def names_in(frame: FrameType) -> list[str]:
    names: list[str] = []
    for instruction in _so_far(frame):
        if "LOAD" in instruction.opname and instruction.opname not in _LOAD_A_LITERAL:
            loaded = instruction.argval
            names += loaded if isinstance(loaded, tuple) else [loaded]
    return [name for name in names if isinstance(name, str)]


def literals_in(frame: FrameType) -> list[object]:
    return [each.argval for each in _so_far(frame) if each.opname in _LOAD_A_LITERAL]


def spells_out_a_table(frame: FrameType) -> bool:
    """As `{3: 2.0}` does, and a comprehension does not."""
    operations = _operations_in(frame)
    return bool(operations & _MAKE_A_TABLE) and not operations & _FILL_IN_A_LOOP


def makes_a_set(frame: FrameType) -> bool:
    return bool(_operations_in(frame) & _MAKE_A_SET) or not {"set", "frozenset"}.isdisjoint(names_in(frame))


def tolerates_a_miss(frame: FrameType) -> bool:
    """As `in` and `get` do. `table[n]` raises."""
    return _so_far(frame)[-1].opname == "CONTAINS_OP" or _calls(frame, "get")


def stores_a_key(frame: FrameType) -> bool:
    return _so_far(frame)[-1].opname == "STORE_SUBSCR" or _calls(frame, "setdefault") or _calls(frame, "add")


def _calls(frame: FrameType, method: str) -> bool:
    return "CALL" in _so_far(frame)[-1].opname and method in names_in(frame)


def _operations_in(frame: FrameType) -> set[str]:
    return {each.opname for each in _so_far(frame)}


def _so_far(frame: FrameType) -> list[dis.Instruction]:
    return _up_to(frame.f_code, frame.f_lasti)


@functools.lru_cache(maxsize=256)
def _up_to(code: CodeType, offset: int) -> list[dis.Instruction]:
    """The instructions of a statement, of which the one at this offset is the last."""
    statement: list[dis.Instruction] = []
    for instruction in dis.get_instructions(code):
        if instruction.offset > offset:
            break
        if statement and statement[-1].opname.startswith(_END_A_STATEMENT):
            statement = []
        statement.append(instruction)
    return statement
