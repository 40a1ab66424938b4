"""A function of the user's that hands its call to `__torch_function__`, as copies of torch's attention do.

    if has_torch_function(tensors):
        return handle_torch_function(attention, tensors, query, key, value)

That test is true while an export watches the model, and false in eager mode. The second call would go unwatched, and
often lacks an argument that was added to the copy.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import FrameType, ModuleType

import torch
from torch import overrides

from onnxscript_ops._interface import aten, is_the_users, is_the_users_function

_TESTS = (overrides.has_torch_function, overrides.has_torch_function_unary, overrides.has_torch_function_variadic)

Namespace = dict[str, object]


def stand_ins_for(frame: FrameType) -> tuple[Namespace, Namespace]:
    """The nearest namespace in which its code finds those tests, and what to put there."""
    if not _serves_the_user(frame):
        return frame.f_globals, {}
    names = frame.f_code.co_names
    for namespace in _namespaces_in_reach(frame):
        tests = {name: test for name in names for test in _TESTS if namespace.get(name) is test}
        if tests:
            return namespace, {name: functools.partial(_as_in_eager_mode, test) for name, test in tests.items()}
    return frame.f_globals, {}


def _serves_the_user(frame: FrameType) -> bool:
    """Whether its code is theirs, or that of a decorator on a function of theirs, as `wrap_torch_function` is."""
    enclosed = (frame.f_locals.get(name) for name in frame.f_code.co_freevars)
    return is_the_users(frame.f_code.co_filename) or any(map(is_the_users_function, enclosed))


def _namespaces_in_reach(frame: FrameType) -> list[Namespace]:
    """Its globals, and the modules that it imports or spells out, as in `torch.overrides.has_torch_function`."""
    names = frame.f_code.co_names
    namespaces = [frame.f_globals]
    for namespace in namespaces:  # which grows
        values = [namespace.get(name, sys.modules.get(name)) for name in names]
        for value in values:
            if isinstance(value, ModuleType) and not any(vars(value) is known for known in namespaces):
                namespaces.append(vars(value))
    return namespaces


def _as_in_eager_mode(test: Callable[..., bool], *given: object) -> bool:
    """Whether one of them has a `__torch_function__` of its own. torch's functions must still reach the watcher."""
    if not _serves_the_user(sys._getframe(1)):
        return test(*given)
    kinds = {type(each) for each in aten.items_among(given)} - {torch.Tensor}
    switched_off = torch.nn.Parameter.__torch_function__
    return any(getattr(kind, "__torch_function__", switched_off) is not switched_off for kind in kinds)
