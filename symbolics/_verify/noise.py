"""Giving a file and its model the same noise."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir
import torch

from onnxscript_ops._interface import UNIFORM, Export, Settings, UnsupportedError

from .._finish.file import File
from .._finish.record import Entry, read_records
from .._finish.recorded import Misfit
from .._repair.foreign_draws import drawing_nodes
from .._replay import stream
from .._replay.drawing import drawing_from
from . import cuts
from .file import FileFailure, Input, OnnxFile
from .result import BY_DISTRIBUTION, Check
from .runtime import OnnxRuntime, Run

_ADDED_INPUT = re.compile(rf"{stream.SEED_INPUT}|noise_\d+")


@dataclass
class Noise:
    """The draws of one eager run. A `nudge` moves every uniform one, to show which outputs lie on a threshold."""

    seed: int
    nudge: float = 0.0
    draws: list[tuple[str, np.ndarray]] = field(default_factory=list)

    def replayed(self) -> contextlib.AbstractContextManager[None]:
        self.draws = []
        return drawing_from(self._draw)

    def like(self, seed: int) -> Noise:
        """Draws of the same kinds and shapes from another seed."""
        other = Noise(seed)
        for number, (kind, values) in enumerate(self.draws):
            dtype = torch.float64 if values.dtype == np.float64 else torch.float32
            other._draw(number, kind, values.shape, dtype)
        return other

    def _draw(self, number: int, kind: str, shape: tuple[int, ...], dtype: torch.dtype) -> np.ndarray:
        values = stream.draw(self.seed, number, kind, shape, dtype)
        if self.nudge and kind == UNIFORM:
            values = np.asarray(np.clip(values + self.nudge, 0, 1 - 2.0**-24), values.dtype)
        if number == len(self.draws):  # and is not made a second time
            self.draws.append((kind, values))
        return values


class Noises:
    """How one file can be given noise. If it cannot, `obstacle` says why. The caller has `given_count` tensors."""

    def __init__(self, file: OnnxFile, run: Run, runtime: OnnxRuntime | None, given_count: int) -> None:
        self._file = file
        self._run = run
        self._runtime = runtime
        self.entries: list[Entry] = []
        self.obstacle = "it has no record of its draws"
        mode = None
        try:
            records = read_records(file.metadata)
        except ValueError as error:
            records = []
            self.obstacle = f"its record of draws cannot be read: {error}"
        if len(records) == 1:
            mode = records[0].noise
            self.entries = records[0].entries
        self.added = _added_inputs(file, mode, given_count)
        if mode == "runtime" and runtime is None:
            self.obstacle = 'a runner cannot be given noise, unless the file takes it with noise="seed" or "inputs"'
        elif mode == "runtime" or self.added:
            self.obstacle = ""

    @functools.cached_property
    def has_draws(self) -> bool:
        """A Dropout that is off is none."""
        model = self._file.editable()
        ir.external_data.set_base_dir(model.graph, self._file.folder)
        return bool(self.added or drawing_nodes(File(model, Export(Settings()))))

    @functools.cached_property
    def _cut(self) -> tuple[Run, bool]:
        assert self._runtime is not None
        try:
            model, in_bodies = cuts.taking_noise(self._file.editable(), self.entries)
            return self._runtime.open(self._file, model), in_bodies
        except (FileFailure, UnsupportedError, ValueError) as error:
            raise Misfit(f"the file cannot be cut at its draws ({error})") from None

    def editable(self) -> ir.Model:
        """The model that `run` runs."""
        if self.added:
            return self._file.editable()
        return cuts.taking_noise(self._file.editable(), self.entries)[0]

    def feed(self, feed: Mapping[str, object], noise: Noise) -> dict[str, object]:
        """The feed with the model's noise added, in the form that this file takes it."""
        if not self.added:
            return {**feed, **cuts.noise_feed(noise.draws)}
        offered = {stream.input_name(number): values for number, (_, values) in enumerate(noise.draws)}
        offered[stream.SEED_INPUT] = np.array(noise.seed, np.int64)
        for wanted in self.added:
            if wanted.name not in offered:
                raise FileFailure(f"the file takes {wanted.name}, but the model makes only {len(noise.draws)} draw(s)")
        added_names = {each.name for each in self.added}
        for number, (entry, (kind, _)) in enumerate(zip(self.entries, noise.draws)):
            name = stream.input_name(number)
            if name in added_names and entry.number is None and entry.kind not in (None, kind):
                raise FileFailure(f"the file takes {name} as a {entry.kind} draw, and the model makes a {kind} one")
        return {**feed, **offered}

    def run(self, feed: Mapping[str, object], noise: Noise) -> list[torch.Tensor]:
        if self.added:
            return self._run(self.feed(feed, noise))
        try:
            return self._cut[0](self.feed(feed, noise))
        except FileFailure:
            raise Misfit("the model's draws differ from the file's in number, kind or size") from None

    @property
    def has_draws_in_bodies(self) -> bool:
        return not self.added and self._cut[1]

    def checks_of_draws(self, number: int, feed: Mapping[str, object], runs: int, alpha: float) -> list[Check]:
        """A failed check if the file's own draws are unsound. They must all be in the main graph."""
        from .draws import problem_with_draws  # scipy is slow to import

        assert self._runtime is not None
        alone = cuts.DrawsAlone(self._file.editable(), self.entries)
        try:
            preparation = alone.preparation()
            if preparation.graph.outputs:
                prepared = self._runtime.open(self._file, preparation)(feed)
            else:
                prepared = []
            part, given = alone.part(prepared)
            draw = functools.partial(self._runtime.open(self._file, part), given)
        except (FileFailure, TypeError) as error:
            raise Misfit(f"its draws cannot be run by themselves ({error})") from None
        kinds = [entry.kind or "" for entry in self.entries if entry.value]
        problem = problem_with_draws(draw, kinds, runs, alpha)
        if not problem:
            return []
        return [Check(number, "draws", False, problem, True, compared_by=BY_DISTRIBUTION)]


def _added_inputs(file: OnnxFile, mode: str | None, given_count: int) -> list[Input]:
    """A tool may have dropped the record. Then they are those that no argument is left for."""
    named = [each for each in file.inputs if _ADDED_INPUT.fullmatch(each.name)]
    if mode is not None:
        return named if mode != "runtime" else []
    if given_count < len(file.inputs) and not file.draws:
        return named
    return []
