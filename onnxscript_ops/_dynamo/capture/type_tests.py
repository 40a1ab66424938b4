"""The cues for a run in which a dynamic size passes for an `int`."""

from __future__ import annotations

import torch

from ..._core import aten, type_tests
from ..._core.locations import calling_frame
from ..._core.patching import Patches
from ..._core.questions import Run


def listen(run: Run, patches: Patches) -> None:
    """For `isinstance`."""
    for owner in (torch.SymInt, torch.SymFloat):
        type_tests.overhear(owner, lambda number: note_a_test(run), patches)


def note_a_test(run: Run) -> None:
    run.note_a_type_test()
    run.link_builtins("int")


def may_be_at_work(result: object) -> bool:
    """`type(n)` cannot be overheard. So the caller of a torch function is suspected, if it has a size at hand."""
    frame = calling_frame()
    if "type" not in frame.f_code.co_names or not type_tests.tests_for_numbers(frame.f_code):
        return False
    at_hand = (item for each in (result, *frame.f_locals.values()) for item in aten.as_list(each))
    return any(type(each) in (torch.SymInt, torch.SymFloat) for each in at_hand)
