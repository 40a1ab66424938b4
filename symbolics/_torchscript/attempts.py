"""Trying an export a second time, in another way, where the exporter's own way fails.

Its own way comes first, so that every file that it gets right stays as it is.
"""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from onnxscript_ops._interface import (
    TORCHSCRIPT_EXPORTER,
    Captured,
    Export,
    Exported,
    Host,
    Paths,
    Run,
    Settings,
    Subject,
    UnsupportedError,
    add_note,
    explain,
    runs_eagerly,
)

from .._capture.paths import explore
from .fallbacks import Fallbacks, NeedsFormulas
from .script.evaluation import CannotEvaluate
from .trace.paths import Trace
from .trace.ways import TracedCall, UsersCall, Way
from .weights import LightFile


class Unsound(Exception):
    """The file is known to be invalid or wrong, and another attempt follows."""


class HasBranches(Exception):
    """The model's paths must be converted one by one, and joined."""

    def __init__(self, paths: Paths[Trace]) -> None:
        super().__init__()
        self.paths = paths


@dataclass
class PathConversion:
    trace: Trace
    conditions: set[int]  # the numbers of those that become outputs
    input_places: dict[int, int] = field(default_factory=dict)  # by the number of each input, until it has its name
    named_places: dict[str, int] = field(default_factory=dict)
    weights: Mapping[str, torch.Tensor] = field(default_factory=dict)


@dataclass
class Attempt:
    """One run of the exporter. It stands in for the host, so that a discarded one reports no fixes."""

    host: Host
    export: Export
    input_names: Sequence[str] = ()
    dynamic_axes: dict[str, Any] = field(default_factory=dict)
    given: int = 0  # how many arguments the caller has passed by position
    evaluates: bool = False  # a script
    users_call: UsersCall | None = None  # of a trace
    call: TracedCall | None = None  # unless the exporter calls the model in its own way
    is_tracing: bool = False
    fallbacks: Fallbacks = field(default_factory=Fallbacks)  # of a trace
    path: PathConversion | None = None  # if it converts one path of several, and writes no file
    must_be_sound: bool = False
    training_layers: list[torch.nn.Module] = field(default_factory=list)  # of a model in eval mode
    muting: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)  # of the exporter's log
    light_file: LightFile | None = None
    fixes: list[tuple[str, str, str]] = field(default_factory=list)

    def call_as(self, call: TracedCall) -> None:
        self.call, self.input_names = call, call.input_names
        self.on_fix("arguments", "the tracer cannot make this call, or take its results", "")

    def settings(self) -> Settings:
        return self.host.settings()

    def on_fix(self, operator: str, reason: str, where: str) -> None:
        self.fixes.append((operator, reason, where))

    def on_export(self, exported: Exported) -> None:
        self.host.on_export(exported)

    def on_failure(self) -> None:
        self.host.on_failure()

    def explore(self, subject: Subject, capture: Callable[[Run], Captured], export: Export) -> Paths[Captured]:
        return explore(subject, capture, export, self)

    def rehearse(self, model: torch.nn.Module, export: Export, call: Callable[[], object]) -> bool:
        return self.host.rehearse(model, export, call)

    def finish(self, model: Any, export: Export) -> Any:
        finished = self.host.finish(model, export)
        if self.must_be_sound and export.is_unsound:
            raise Unsound
        return finished

    def announce(self) -> None:
        for fix in self.fixes:
            self.host.on_fix(*fix)


def is_script(model: Any) -> bool:
    return isinstance(model, (torch.jit.ScriptModule, torch.jit.ScriptFunction))


def export_script(run: Callable[[Attempt], Any], new: Callable[..., Attempt], evaluates_first: bool) -> Any:
    """`new` makes an attempt with the given options."""
    first = new(evaluates=evaluates_first, must_be_sound=True)
    try:
        with _heard_on_success(first):
            return run(first)
    except Exception as error:
        failure = error
    second = new(evaluates=not evaluates_first)
    try:
        with _heard_on_success(second):
            return run(second)
    except Exception as error:
        # Evaluation gets further, so its complaint is the one to act on.
        if not evaluates_first and not isinstance(error, CannotEvaluate) and not isinstance(failure, Unsound):
            second.announce()
            raise
        if isinstance(failure, CannotEvaluate):
            raise
        if isinstance(error, CannotEvaluate):
            add_note(failure, f"symbolics: the script cannot be simplified, since {error}. Try tracing the model.")
    if not isinstance(failure, Unsound):
        first.announce()
        raise failure
    last = new(evaluates=evaluates_first)
    try:
        return run(last)
    finally:
        last.announce()


def export_trace(run: Callable[[Attempt], Any], new: Callable[..., Attempt], call: UsersCall | None) -> Any:
    """`call` is None where only the exporter's own way to call the model is open."""
    way, fallbacks, returns_objects = call.first_way() if call else Way.STOCKS, Fallbacks(), False
    while True:
        attempt = new(fallbacks=fallbacks, users_call=call)
        attempt.export.returns_objects = returns_objects
        if call and way is not Way.STOCKS:
            attempt.call_as(TracedCall(call, way, attempt.export, attempt))
        try:
            results = run(attempt)
        except NeedsFormulas:
            continue
        except Exception as error:
            has_found_objects = attempt.export.returns_objects and not returns_objects
            if attempt.is_tracing and isinstance(error, UnsupportedError):  # which is about the model, not the call
                attempt.announce()
                raise
            if call and has_found_objects:
                way, returns_objects = Way.AS_CALLED if way is Way.STOCKS else way, True
            elif call and (next_way := call.way_after(way, attempt.is_tracing)):
                way = next_way
            else:
                attempt.announce()
                if call and attempt.is_tracing:
                    is_sound = functools.partial(
                        runs_eagerly, call.model, call.args, call.kwargs, attempt.export, attempt
                    )
                    explain(error, TORCHSCRIPT_EXPORTER, is_sound)
                raise
        else:
            attempt.announce()
            return results


@contextlib.contextmanager
def _heard_on_success(attempt: Attempt) -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        yield
    attempt.announce()
    for each in caught:
        warnings.showwarning(each.message, each.category, each.filename, each.lineno)
