"""Noticing that the model may test the type of a dynamic size, which under torch.export is no `int`.

`2 if isinstance(n, int) else 3` then takes the other side without a word, and Python has no hook for it. A cue from
here only leads to one more run, with an `int` that such a size passes for. That run decides.
"""

from __future__ import annotations

import dis
import functools
from types import CodeType

import torch

from ..._core import aten
from ..._core.locations import calling_frame, is_the_users


def may_be_at_work(result: object) -> bool:
    """After a torch call: whether its caller tests types, and has a dynamic size at hand."""
    frame = calling_frame()
    if not _tests_for_numbers(frame.f_code):
        return False
    at_hand = (item for each in (result, *frame.f_locals.values()) for item in aten.as_list(each))
    return any(type(each) in (torch.SymInt, torch.SymFloat) for each in at_hand)


@functools.lru_cache(maxsize=4096)
def _tests_for_numbers(code: CodeType) -> bool:
    if not is_the_users(code.co_filename):
        return False
    names = {each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"}
    return not names.isdisjoint(("isinstance", "type")) and not names.isdisjoint(("int", "float"))
