"""Watching a model while it is traced, and acting on what was seen before the tracer closes the graph."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType, FrameType, FunctionType
from typing import Any

import torch

from onnxscript_ops._interface import Export, Host, Patches, aten, is_the_users

from .. import facts, private_torch
from . import draw_order, probe, python_floats
from .checks import only_checks
from .traced_sizes import Loss, Losses, Place, numbers_in

_CONVERSIONS = {"__bool__", "__float__", "__index__", "__int__", "item", "tolist", "numpy", "__array__"}
_PLUMBING = tuple(
    os.path.join(os.path.dirname(torch.__file__), each) for each in ("overrides.py", "_tensor.py", "utils")
)
_WAY_OUT = (
    "Keep it a tensor (x.size(0) for len(x), n ** 0.5 for math.sqrt(n), torch.where for an if, and use torch.empty "
    "for a legacy constructor), or use dynamo=True."
)


@contextlib.contextmanager
def watched(
    model: Any, args: Sequence[Any], inputs: probe.Inputs, export: Export, host: Host, fixes_flags: bool
) -> Iterator[None]:
    if not isinstance(model, torch.nn.Module):
        yield
        return
    watcher, depth = _Watcher(), 0

    def before(_: Any, traced: tuple[Any, ...]) -> Any:
        nonlocal depth
        depth += 1
        if depth == 1 and (graph := private_torch.graph_being_traced()):
            watcher.losses = Losses(graph, python_floats.is_float64_model(model, args))
            if fixes_flags:
                host.on_fix("boolean argument", "the tracer makes a tensor of it, which a torch function refuses", "")
                return tuple(given if isinstance(given, bool) else each for given, each in zip(args, traced))
        return None

    def after(*_: Any) -> None:
        nonlocal depth
        depth -= 1
        if depth == 0 and (losses := watcher.losses):
            watcher.losses = None
            draw_order.count_traced(losses.graph)
            with private_torch.not_tracing(), watcher.unseen():
                _settle(losses, inputs, export, host)

    with contextlib.ExitStack() as stack:
        stack.callback(model.register_forward_pre_hook(before).remove)
        stack.callback(model.register_forward_hook(after).remove)
        if any(inputs.fed.values()):
            watcher.reads = stack.enter_context(_reads_mode()(watcher))
            if aten.torch_version() < (2, 2):
                stack.callback((patches := Patches()).undo)
                patches.hook(private_torch.NEW_TENSOR, watcher.new_tensor)
        stack.enter_context(watcher)
        yield


def _caller() -> FrameType:
    """The innermost frame that is neither ours nor torch's dispatching."""
    frame: Any = sys._getframe(1)
    while frame.f_code.co_filename.startswith(_PLUMBING) or frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return frame


def _place() -> Place:
    frame = _caller()
    return Place(frame.f_code.co_filename, frame.f_lineno, frame.f_lasti)


def _place_in_the_model() -> Place:
    frame: Any = _caller()
    while frame.f_back and not is_the_users(frame.f_code.co_filename):
        frame = frame.f_back
    return Place(frame.f_code.co_filename, frame.f_lineno, frame.f_lasti)


@functools.lru_cache(maxsize=4096)
def _call_at(file: str, line: int, name: str) -> CodeType:
    return (lambda f, a, k: f(*a, **k)).__code__.replace(co_filename=file, co_firstlineno=line, co_name=name)


def _as_the_caller(function: Any) -> Any:
    """The tracer's warnings and source lines name the innermost frame, which must stay the model's."""
    frame = _caller()
    call = FunctionType(_call_at(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name), frame.f_globals)
    return lambda *args, **kwargs: call(function, args, kwargs)


class _Watcher(torch.overrides.TorchFunctionMode):
    losses: Losses | None = None  # while the model runs
    reads: Any = None

    def unseen(self) -> contextlib.AbstractContextManager[Any]:
        """Operators pick other kernels under a dispatch mode, so that one is on only between the model's calls."""
        return private_torch.without_dispatch_mode(self.reads)

    def new_tensor(self, original: Any, cls: Any, *args: Any, **kwargs: Any) -> Any:
        sizes = args[0] if len(args) == 1 and isinstance(args[0], torch.Size) else args if len(args) > 1 else ()
        if cls is torch.Tensor and numbers_in(sizes):
            return torch.empty(sizes, **kwargs)
        with self.unseen():
            return original(cls, *args, **kwargs)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, losses = kwargs or {}, self.losses
        with self.unseen():
            if losses is None or not private_torch.graph_being_traced():
                return func(*args, **kwargs)
            name = getattr(func, "__name__", "")
            if name in _CONVERSIONS:
                losses.converted(args[0], name, _place())
            elif name == "__len__" and args[0].dim():
                losses.converted(args[0].size(0), name, _place())
            elif (
                name == "__get__" and func.__self__ is torch.Tensor.data and not isinstance(args[0], torch.nn.Parameter)
            ):
                return args[0].detach()  # the tracer would take `x.data` for a constant
            elif numbers_in([*args, *kwargs.values()]):
                losses.forget_type_checks(_place)
                return losses.call(name, _as_the_caller(func), args, kwargs, _place_in_the_model)
            return _as_the_caller(func)(*args, **kwargs)


@functools.cache
def _reads_mode() -> Any:
    class Reads(aten.dispatch_mode()):  # type: ignore[misc]
        """Sees C++ code read a size outside any torch function, as the legacy constructors do."""

        def __init__(self, watcher: _Watcher) -> None:
            super().__init__()
            self._watcher = watcher

        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            losses = self._watcher.losses
            with private_torch.without_function_modes():
                if losses and private_torch.graph_being_traced() and func is private_torch.read_scalar():
                    losses.read(args[0], _place())
                return func(*args, **(kwargs or {}))

    return Reads


def describe_inputs(model: Any, args: Sequence[Any], names: Sequence[str], dynamic: Mapping[str, Any]) -> probe.Inputs:
    given = facts.leaves(args)
    state = private_torch.state_of(model) if isinstance(model, torch.nn.Module) else []
    fed, stored = {}, dict(enumerate(state, len(given)))
    for position, each in enumerate(given):
        name = names[position] if position < len(names) else ""
        axes = dynamic.get(name, {})
        if isinstance(each, torch.Tensor):
            named = axes if isinstance(axes, dict) else {axis: f"{name}[{axis}]" for axis in axes}
            fed[position] = {axis % max(each.dim(), 1): str(label) for axis, label in named.items()}
        else:
            stored[position] = torch.tensor(each)
    return probe.Inputs(fed, stored)


def _settle(losses: Losses, inputs: probe.Inputs, export: Export, host: Host) -> None:
    losses.match_constructors()
    # torch's own layers read sizes only to check them, or pass them on in a way that the tracer follows.
    relevant = [
        each
        for each in losses.found
        if each.relink or (is_the_users(each.place.file) and not only_checks(each.place.file, each.place.line))
    ]
    values = [raw for each in relevant for raw in each.values]
    varying = probe.Probe(losses.graph, inputs).varying(values) if values else set()
    for loss in (each for each in relevant if varying.intersection(each.values)):
        where = f"{loss.place.file}:{loss.place.line}"
        if loss.relink:
            loss.relink()
            host.on_fix(loss.operator, "the tracer fixes this size at the example's", where)
        else:
            export.warn_once(where, _message(loss, where))


def _message(loss: Loss, where: str) -> str:
    what = "a condition" if facts.read(loss.values[0]).dtype == torch.bool else "a number"
    return (
        f"{loss.operator} in {where}: {what} that changes with the input leaves the trace as a plain Python value, so "
        f"the file keeps the example's. {_WAY_OUT}"
    )
