"""Models as training code leaves them: inside `DataParallel`, or compiled.

The private names of torch.compile are here, since both exporters need them.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TypeVar

import torch

_Result = TypeVar("_Result")
_COMPILER = "torch._dynamo.eval_frame"  # slow to import, and nothing is compiled before that
_PARALLEL = torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel


def as_given_or_unwrapped(export: Callable[[object], _Result], model: object) -> _Result:
    """A wrapper hides the names of the model's arguments, by which its dynamic axes are described."""
    try:
        return export(model)
    except Exception:
        inner = _wrapped_by(model)
        if inner is None:
            raise
        return as_given_or_unwrapped(export, inner)


def _wrapped_by(model: object) -> torch.nn.Module | None:
    """The module that gives the same results. A subclass, or a hook on the wrapper, may change them."""
    if not isinstance(model, torch.nn.Module) or model._forward_hooks or model._forward_pre_hooks:
        return None
    if type(model) in _PARALLEL:
        return model.get_submodule("module")
    compiler = sys.modules.get(_COMPILER)
    if compiler and type(model) is compiler.OptimizedModule:
        return model.get_submodule("_orig_mod")
    return None


def without_compiling() -> AbstractContextManager[object]:
    """What torch.compile has wrapped runs as plain Python, where this torch has a switch for that."""
    switch = getattr(sys.modules.get(_COMPILER), "_use_eager_on_nested_compile", contextlib.nullcontext)
    return switch()
