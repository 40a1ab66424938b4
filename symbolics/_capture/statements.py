"""The statement that a function of the model is running. It only suggests what to ask, and a run then decides."""

from __future__ import annotations

import dis
import functools
from types import CodeType, FrameType

_MAKE_A_SET = {"BUILD_SET", "SET_ADD"}
_OPERANDS_OF_AN_ENTRY = {"BUILD_SET": 1, "BUILD_MAP": 2}
_LOAD_A_LITERAL = ("LOAD_CONST", "LOAD_SMALL_INT")
_LOAD_AN_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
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
    """As `{3: 2.0}` and `{self.low, 8}` do. `{2 * k}` computes its key."""
    steps = _so_far(frame)
    return any(_has_plain_keys(step, steps[:place]) for place, step in enumerate(steps))


def _has_plain_keys(step: dis.Instruction, earlier: list[dis.Instruction]) -> bool:
    if step.opname not in _OPERANDS_OF_AN_ENTRY:
        return step.opname == "BUILD_CONST_KEY_MAP"
    count = _OPERANDS_OF_AN_ENTRY[step.opname] * step.argval
    operands = [each.opname for each in earlier if each.opname != "LOAD_ATTR"][-count:]
    return count > 0 and all(name.startswith("LOAD_") for name in operands)


def makes_a_set(frame: FrameType) -> bool:
    spells_one_out = any(each.opname in _MAKE_A_SET for each in _so_far(frame))
    return spells_one_out or not {"set", "frozenset"}.isdisjoint(names_in(frame))


def looks_into_a_result(frame: FrameType) -> bool:
    """As `n in sizes()` and `scales().get(n)` do."""
    steps = _so_far(frame)
    pairs = zip(steps, steps[1:])
    return any("CALL" in first.opname and _is_a_lookup(second) for first, second in pairs)


def _is_a_lookup(step: dis.Instruction) -> bool:
    return step.opname == "CONTAINS_OP" or (step.opname in _LOAD_AN_ATTRIBUTE and step.argval == "get")


def tests_a_type(frame: FrameType) -> bool:
    return not {"isinstance", "type", "is_tensor"}.isdisjoint(names_in(frame))


def tolerates_a_miss(frame: FrameType) -> bool:
    """As `in` and `get` do. `table[n]` raises."""
    return _so_far(frame)[-1].opname == "CONTAINS_OP" or _calls(frame, "get")


def stores_a_key(frame: FrameType) -> bool:
    return _so_far(frame)[-1].opname == "STORE_SUBSCR" or _calls(frame, "setdefault") or _calls(frame, "add")


def _calls(frame: FrameType, method: str) -> bool:
    return "CALL" in _so_far(frame)[-1].opname and method in names_in(frame)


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
