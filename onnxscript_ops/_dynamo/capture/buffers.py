"""Buffers that a model makes, or replaces with larger ones, on first use.

torch.export turns each assignment to a buffer into a copy into the old one, and fails where that does not fit. A file
keeps nothing between runs, so such an assignment can be left out. If it matters, the model is refused for its state.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from .. import private_torch


def watch_assignments(original: Callable[..., Any], model: torch.nn.Module, assigned: dict[str, str]) -> object:
    """Around torch's function that starts to list them in `assigned`. Gives a handle that ends it."""
    old_buffers = dict(model._buffers)
    own_modules = set(model.modules())
    undo = contextlib.ExitStack()
    undo.callback(original(model, assigned).remove)

    def before_an_assignment(module: torch.nn.Module, name: str, buffer: torch.Tensor) -> None:
        if module not in own_modules:  # the tracer keeps its constants in buffers too
            return
        # torch.export puts back only the tensors that it has found, and would leave its stand-in in the model.
        if name not in module._buffers:
            undo.callback(module._buffers.pop, name, None)
        elif module._buffers[name] is None:
            undo.callback(module._buffers.__setitem__, name, None)
        old = old_buffers.get(name)
        if module._buffers is model._buffers and (old is None or not private_torch.are_of_one_form(old, buffer)):
            assigned.pop(name, None)

    undo.callback(torch.nn.modules.module.register_module_buffer_registration_hook(before_an_assignment).remove)
    return SimpleNamespace(remove=undo.close)
