"""Standing in front of operators and autograd.Functions, however deep in Python or C++ they are called.

A function mode sees neither `Function.apply` nor the inside of `F.normalize`. A dispatch mode sees a composite operator
only in pieces, and only after the tracer has recorded it.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from .._core import aten
from .._core.patching import Patches, SharedPatches
from . import private_torch
from .formula import Call, Target, takes_context
from .private_torch import Overload

Handler = Callable[[Call], Any]
Check = Callable[[Call], None]
_HAS_A_COMPILER = aten.torch_version() >= (2, 3)


class _Tables(NamedTuple):
    handlers: Mapping[Target, Handler] = {}
    checks: Mapping[Target, Check] = {}


class _Thread(threading.local):
    tables = _Tables()


_thread = _Thread()


@contextlib.contextmanager
def intercepting(targets: Collection[Target], handler: Handler) -> Iterator[None]:
    """In this thread. While `handler` deals with a call, that target is the real one."""
    handlers = {**_thread.tables.handlers, **dict.fromkeys(targets, handler)}
    with _standing_before(targets), _in_force(_thread.tables._replace(handlers=handlers)):
        yield


@contextlib.contextmanager
def checking(targets: Collection[Target], check: Check) -> Iterator[None]:
    """In this thread. `check` sees each call just before the real target runs, and may raise."""
    checks = {**_thread.tables.checks, **dict.fromkeys(targets, check)}
    with _standing_before(targets), _in_force(_thread.tables._replace(checks=checks)):
        yield


@contextlib.contextmanager
def _standing_before(targets: Collection[Target]) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for target in targets:
            undo.callback(_patches_for(target).hold())
        if any(isinstance(target, Overload) for target in targets):
            undo.callback(_others_pass.hold())
            undo.enter_context(private_torch.our_kernels_on())
        yield


def suspended() -> contextlib.AbstractContextManager[None]:
    """Every target is the real one."""
    return _in_force(_thread.tables._replace(handlers={}))


def leaving_alone(target: Target) -> contextlib.AbstractContextManager[None]:
    others = {other: each for other, each in _thread.tables.handlers.items() if other is not target}
    return _in_force(_thread.tables._replace(handlers=others))


@contextlib.contextmanager
def _in_force(tables: _Tables) -> Iterator[None]:
    outer = _thread.tables
    _thread.tables = tables
    try:
        yield
    finally:
        _thread.tables = outer


def _dispatch(call: Call, as_usual: Callable[[], Any]) -> Any:
    handler = _thread.tables.handlers.get(call.target)
    if handler is not None:
        with leaving_alone(call.target):
            return handler(call)
    check = _thread.tables.checks.get(call.target)
    if check is not None:
        with _in_force(_Tables()):
            check(call)
    return as_usual()


@functools.cache
def _patches_for(target: Target) -> SharedPatches:
    if isinstance(target, Overload):
        return SharedPatches(functools.partial(_add_kernel, target))
    return SharedPatches(functools.partial(_replace_forward, target))


@SharedPatches
def _others_pass(patches: Patches) -> None:
    patches.on_undo(private_torch.let_other_operators_pass())


def _add_kernel(overload: Overload, patches: Patches) -> None:
    def kernel(as_usual: Callable[[], Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return _dispatch(Call(overload, args, kwargs), as_usual)

    patches.on_undo(private_torch.add_kernel(overload, kernel))


def _replace_forward(function: type[torch.autograd.Function], patches: Patches) -> None:
    """Not `apply`, since people bind that at import, as in `swish = Swish.apply`."""
    original = function.forward
    own = vars(function).get("forward")
    context_count = 1 if takes_context(function) else 0

    @functools.wraps(original)
    def forward(*args: Any, **kwargs: Any) -> Any:
        if _HAS_A_COMPILER and torch.compiler.is_dynamo_compiling():  # which cannot follow a handler
            return original(*args, **kwargs)
        real = functools.partial(original, *args[:context_count])
        call = Call(function, args[context_count:], kwargs, real)
        return _dispatch(call, call.run)

    function.forward = staticmethod(forward)  # type: ignore[method-assign]
    if own:
        patches.on_undo(lambda: setattr(function, "forward", own))
    else:  # it is inherited
        patches.on_undo(lambda: delattr(function, "forward"))
