"""Giving a file and its model the same noise."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from onnxscript_ops._interface import UNIFORM, UnsupportedError

from .._finish.record import Entry, read_records
from .._replay import stream
from .._replay.mode import drawing_from
from . import cuts
from .calls import Call, tensors_in
from .cuts import Misfit
from .file import FileFailure, Input, OnnxFile
from .runtime import OnnxRuntime, Run

_ADDED_INPUT = re.compile(rf"{stream.SEED_INPUT}|noise_\d+")


@dataclass
class Noise:
    """The draws of one eager run. A `nudge` moves every uniform one, to show which outputs lie on a threshold."""

    seed: int
    nudge: float = 0.0
    draws: list[tuple[str, np.ndarray]] = field(default_factory=list)

    def replayed(self) -> Any:
        """A context manager."""
        self.draws = []
        return drawing_from(self._draw)

    def like(self, seed: int) -> Noise:
        """Draws of the same kinds and shapes from another seed."""
        other = Noise(seed)
        for kind, values in self.draws:
            other._draw(kind, values.shape, torch.float64 if values.dtype == np.float64 else torch.float32)
        return other

    def _draw(self, kind: str, shape: tuple[int, ...], dtype: torch.dtype) -> np.ndarray:
        values = stream.draw(self.seed, len(self.draws), kind, shape, dtype)
        if self.nudge and kind == UNIFORM:
            values = np.asarray(np.clip(values + self.nudge, 0, 1 - 2.0**-24), values.dtype)
        self.draws.append((kind, values))
        return values


class Noises:
    """How one file can be given noise. If it cannot, `obstacle` says why."""

    def __init__(self, file: OnnxFile, run: Run, runtime: OnnxRuntime | None, call: Call) -> None:
        self._file, self._run, self._runtime = file, run, runtime
        self.obstacle, self.entries, mode = "", list[Entry](), None
        try:
            records = read_records({each.key: each.value for each in file.proto.metadata_props})
            if len(records) == 1:
                mode, self.entries = records[0].noise, records[0].entries
        except ValueError as error:
            self.obstacle = f"its record of draws cannot be read: {error}"
        self.added = _added_inputs(file, mode, call)
        if self.added:
            self.obstacle = ""
        elif mode != "runtime":
            self.obstacle = self.obstacle or "it has no record of its draws"
        elif runtime is None:
            self.obstacle = 'a runner cannot be given noise, unless the file is exported with noise="inputs"'

    @functools.cached_property
    def _cut(self) -> tuple[Run, bool]:
        assert self._runtime is not None
        try:
            model, in_bodies = cuts.taking_noise(self._file.editable(), self.entries)
            return self._runtime.open(self._file, model), in_bodies
        except (FileFailure, UnsupportedError, ValueError) as error:
            raise Misfit(f"the file cannot be cut at its draws ({error})") from None

    def editable(self) -> Any:
        """The model that `run` runs."""
        return self._file.editable() if self.added else cuts.taking_noise(self._file.editable(), self.entries)[0]

    def feed(self, feed: Mapping[str, Any], noise: Noise) -> dict[str, Any]:
        if not self.added:
            return {**feed, **cuts.noise_feed(noise.draws)}
        offered = {stream.input_name(number): values for number, (_, values) in enumerate(noise.draws)}
        offered[stream.SEED_INPUT] = np.array(noise.seed, np.int64)
        if missing := [each.name for each in self.added if each.name not in offered]:
            raise FileFailure(f"the file takes {missing[0]}, but the model makes only {len(noise.draws)} draw(s)")
        claimed = {stream.input_name(number): each.kind for number, each in enumerate(self.entries) if each.value}
        for number, (kind, _) in enumerate(
            noise.draws if any(each.name != stream.SEED_INPUT for each in self.added) else ()
        ):
            if claimed.get(name := stream.input_name(number), kind) != kind:
                raise FileFailure(f"the file takes {name} as a {claimed[name]} draw, and the model makes a {kind} one")
        return {**feed, **offered}

    def run(self, feed: Mapping[str, Any], noise: Noise) -> list[torch.Tensor]:
        if self.added:
            return self._run(self.feed(feed, noise))
        try:
            return self._cut[0](self.feed(feed, noise))
        except FileFailure:
            raise Misfit("the model's draws differ from the file's in number, kind or size") from None

    @property
    def has_draws_in_bodies(self) -> bool:
        return not self.added and self._cut[1]

    def draws_alone(self, feed: Mapping[str, Any]) -> Callable[[], list[torch.Tensor]]:
        """A function that makes the file's own draws, and nothing else."""
        assert self._runtime is not None
        alone = cuts.DrawsAlone(self._file.editable(), self.entries)
        try:
            preparation = alone.preparation()
            part, given = alone.part(
                self._runtime.open(self._file, preparation)(feed) if preparation.graph.outputs else []
            )
            return functools.partial(self._runtime.open(self._file, part), given)
        except (FileFailure, TypeError) as error:
            raise Misfit(f"its draws cannot be run by themselves ({error})") from None


def _added_inputs(file: OnnxFile, mode: str | None, call: Call) -> list[Input]:
    """A tool may have dropped the record. Then they are those that no argument is left for."""
    named = [each for each in file.inputs if _ADDED_INPUT.fullmatch(each.name)]
    if mode is not None:
        return named if mode != "runtime" else []
    tensors = len(tensors_in(call.named))
    return named if tensors < len(file.inputs) and not file.draws else []
