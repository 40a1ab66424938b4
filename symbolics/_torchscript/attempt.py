"""One run of the exporter."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import torch

from onnxscript_ops._interface import Captured, Export, Exported, Host, Paths, Run, Settings, Subject

from .._capture.paths import explore
from .trace.fallbacks import Fallbacks
from .trace.paths import Trace
from .trace.tracing import DynamicAxes
from .trace.ways import TracedCall, UsersCall
from .weights import LightFile

if TYPE_CHECKING:
    import onnx
    import onnx_ir as ir


class Unsound(Exception):
    """The file is known to be invalid or wrong, and another attempt follows."""


class HasBranches(Exception):
    """The model's paths must be converted one by one, and joined."""

    def __init__(self, paths: Paths[Trace]) -> None:
        super().__init__()
        self.paths = paths


@dataclass
class PathConversion:
    """One of several paths, on its way through the exporter."""

    trace: Trace
    conditions: set[int]  # the numbers of those that become outputs
    input_places: dict[int, int] = field(default_factory=dict)  # by the number of each input, until it has its name
    named_places: dict[str, int] = field(default_factory=dict)
    weights: Mapping[str, torch.Tensor] = field(default_factory=dict)


@dataclass
class Attempt:
    """It stands in for the host, so that a discarded one reports no fixes."""

    host: Host
    export: Export
    input_names: Sequence[str] = ()
    dynamic_axes: DynamicAxes = field(default_factory=dict)
    positional_count: int = 0  # of the caller's arguments
    training_layers: list[torch.nn.Module] = field(default_factory=list)  # of a model in eval mode

    # Of a script
    evaluates: bool = False
    must_be_sound: bool = False

    # Of a trace
    users_call: UsersCall | None = None
    call: TracedCall | None = None  # unless the exporter calls the model in its own way
    fallbacks: Fallbacks = field(default_factory=Fallbacks)
    path: PathConversion | None = None  # if it converts one path of several, and writes no file

    # As it goes
    is_tracing: bool = False
    muting: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)  # of the exporter's log
    light_file: LightFile | None = None
    fixes: list[tuple[str, str, str]] = field(default_factory=list)

    def call_as(self, call: TracedCall) -> None:
        self.call = call
        self.input_names = call.input_names
        self.on_fix("arguments", "the tracer cannot make this call, or take its results", "")

    def announce(self) -> None:
        """Pass on its fixes, once it is the attempt that counts."""
        for fix in self.fixes:
            self.host.on_fix(*fix)

    # As a host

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

    def rehearse(self, model: torch.nn.Module, export: Export, call: Callable[[], object]) -> list[torch.Tensor] | None:
        return self.host.rehearse(model, export, call)

    def finish(self, model: ir.Model | onnx.ModelProto, export: Export) -> onnx.ModelProto | None:
        finished = self.host.finish(model, export)
        if self.must_be_sound and export.is_unsound:
            raise Unsound
        return finished


class Current:
    """The attempt in progress. The exporter keeps its own state in globals, and runs one export at a time."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self.attempt: Attempt | None = None

    def or_a_bare_one(self) -> Attempt:
        """A library may call the exporter's inner steps by themselves, and then no file is finished."""
        return self.attempt or Attempt(self._host, Export(self._host.settings()))

    @property
    def listener(self) -> Host:
        """Who is told of a fix."""
        return self.attempt or self._host
