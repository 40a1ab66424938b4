"""Trying an export a second time, in another way, where the exporter's own way fails.

Its own way comes first, so that every file that it gets right stays as it is.
"""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from onnxscript_ops._interface import Captured, Export, Host, Paths, Run, Settings, Subject, add_note

from .._capture.paths import explore
from . import facts
from .fallbacks import Fallbacks, NeedsFormulas
from .script.evaluation import CannotEvaluate
from .trace.paths import Trace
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
    fixes_flags: bool = False  # of a trace: keeps Python's booleans out of the graph's inputs
    may_trip_on_flags: bool = False  # while a model that takes booleans is traced
    fallbacks: Fallbacks = field(default_factory=Fallbacks)  # of a trace
    path: PathConversion | None = None  # if it converts one path of several, and writes no file
    must_be_sound: bool = False
    training_layers: list[torch.nn.Module] = field(default_factory=list)  # of a model in eval mode
    muting: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)  # of the exporter's log
    light_file: LightFile | None = None
    fixes: list[tuple[str, str, str]] = field(default_factory=list)

    def settings(self) -> Settings:
        return self.host.settings()

    def on_fix(self, operator: str, reason: str, where: str) -> None:
        self.fixes.append((operator, reason, where))

    def explore(self, subject: Subject, capture: Callable[[Run], Captured], export: Export) -> Paths[Captured]:
        return explore(subject, capture, export, self)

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
    return export_once(run, new(evaluates=evaluates_first))


def export_trace(run: Callable[[Attempt], Any], new: Callable[..., Attempt]) -> Any:
    attempt = new()
    while True:
        fixes_flags = attempt.fixes_flags
        try:
            return export_once(run, attempt)
        except NeedsFormulas:
            pass
        except TypeError:  # a boolean has become a tensor, which a torch function does not take for one
            if fixes_flags or not attempt.may_trip_on_flags:
                raise
            fixes_flags = True
        attempt = new(fixes_flags=fixes_flags, fallbacks=attempt.fallbacks)


def export_once(run: Callable[[Attempt], Any], attempt: Attempt) -> Any:
    try:
        return run(attempt)
    except NeedsFormulas:
        attempt.fixes.clear()
        raise
    finally:
        attempt.announce()


def has_flags(args: Any) -> bool:
    return any(isinstance(each, bool) for each in facts.leaves(args))


@contextlib.contextmanager
def _heard_on_success(attempt: Attempt) -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        yield
    attempt.announce()
    for each in caught:
        warnings.showwarning(each.message, each.category, each.filename, each.lineno)
