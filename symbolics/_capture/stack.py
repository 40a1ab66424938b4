"""Where in the model Python is, and who has raised an exception."""

from __future__ import annotations

import contextlib
import dis
import functools
import opcode
import sys
import traceback
from collections.abc import Collection
from dataclasses import dataclass
from types import CodeType, FrameType

import torch

from onnxscript_ops._interface import is_ours, is_the_models, is_the_users, raise_if_it_fails

_RAISE = opcode.opmap["RAISE_VARARGS"]
_COMPARE = opcode.opmap["COMPARE_OP"]
Line = tuple[CodeType, int]


@dataclass(frozen=True)
class Stack:
    """The calls that lead to a place in the model, from the inside out."""

    lines: tuple[Line, ...]
    instruction: int  # of the user's innermost frame, which tells the two halves of `a and b` apart

    @property
    def codes(self) -> set[CodeType]:
        return {code for code, _ in self.lines}

    @property
    def users_lines(self) -> tuple[Line, ...]:
        return tuple((code, line) for code, line in self.lines if is_the_users(code.co_filename))

    @property
    def line(self) -> Line:
        """The user's innermost, unless the model is all torch's."""
        return (self.users_lines or self.lines)[0]

    @property
    def is_before_a_for(self) -> bool:
        """As in the `range` of `for step in range(n)`. This picks a message, and the trials that count."""
        code, _ = self.line
        later = (each for each in dis.get_instructions(code) if each.offset >= self.instruction)
        following = next((each for each in later if "CALL" not in each.opname), None)
        return following is not None and following.opname == "GET_ITER"

    @property
    def is_in_a_comparison(self) -> bool:
        """As where Python compares two tuples item by item. This only spares needless runs."""
        code, _ = self.line
        return code.co_code[self.instruction] == _COMPARE

    @property
    def where(self) -> str:
        code, line = next((each for each in self.lines if is_the_models(each[0].co_filename)), self.line)
        return f"{code.co_filename}:{line}"


def current_stack(outermost: CodeType) -> Stack:
    """The lines that lead here from the user's outermost one, without ours and the exporter's."""
    frames = _frames_inside(outermost)
    users = [position for position, frame in enumerate(frames) if is_the_users(frame.f_code.co_filename)] or [0]
    # The exporter's own frames, further out, differ from one run to the next.
    lines = tuple((frame.f_code, frame.f_lineno) for frame in frames[: users[-1] + 1])
    return Stack(lines, frames[users[0]].f_lasti)


def models_frames(outermost: CodeType) -> list[FrameType]:
    return [frame for frame in _frames_inside(outermost) if is_the_models(frame.f_code.co_filename)]


def _frames_inside(outermost: CodeType) -> list[FrameType]:
    frames = []
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        if frame.f_code is outermost:
            break
        if not is_ours(frame.f_code.co_filename) and not _is_the_exporters(frame.f_code):
            frames.append(frame)
    return frames


def _is_the_exporters(code: CodeType) -> bool:
    """Its decorators, and the lambda that torch.export generates around the model, would pass for the user's."""
    return code.co_filename == contextlib.__file__ or (code.co_filename, code.co_name) == ("<string>", "<lambda>")


@functools.lru_cache(maxsize=4096)
def has_a_handler(code: CodeType) -> bool:
    """An `except`, and not just a `with` or a `finally`."""
    names = [each.opname for each in dis.get_instructions(code)]
    if sys.version_info < (3, 11):
        return names.count("POP_EXCEPT") > names.count("WITH_EXCEPT_START")
    has_a_bare_one = ("PUSH_EXC_INFO", "POP_TOP") in zip(names, names[1:])
    return has_a_bare_one or "CHECK_EXC_MATCH" in names


def line_of(error: BaseException) -> Line:
    frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
    return frame.f_code, line


def is_raised_by_the_model(error: BaseException, askers: Collection[CodeType]) -> bool:
    """Whether it comes from a `raise` or an `assert` of the user's, or of torch's among the `askers`.

    The type tells nothing, since Python itself raises a ValueError for `a, b = pieces`. The traceback does.
    """
    if isinstance(error, SystemExit):
        return True
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    if last is None:
        return False
    code = last.tb_frame.f_code
    is_an_assertion = code.co_filename == torch.__file__ and code.co_name in ("_assert", "_check_with")
    is_a_check = is_an_assertion or code is raise_if_it_fails.__code__
    is_the_models = is_the_users(code.co_filename) or code in askers or is_a_check
    if not is_the_models or code.co_code[last.tb_lasti] != _RAISE:
        return False
    # A handler may only have reworded a failure.
    return error.__context__ is None or is_raised_by_the_model(error.__context__, askers)
