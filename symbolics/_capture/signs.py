"""Cheap signs, gathered while a model is captured, that it may keep state or seed itself. `repeats.py` then decides."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterator, Mapping

import numpy as np
import torch

from onnxscript_ops._interface import aten

from .changes import Fingerprint

_MARK = 0x5EED_5EED_5EED_5EED  # as no model seeds itself
_SEED_BYTES = 8  # with which the generator's state begins. They are only for show, and do not enter its numbers.


class Signs:
    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model
        self.of_state = self.of_seeding = False
        self.write_to_an_array = ""  # the place of the first
        self.has_left_forward = False  # in the last run. torch.export may still fail after that.

    @contextlib.contextmanager
    def marking_the_seed(self) -> Iterator[None]:
        """Otherwise seeding with the seed that is in force would not show."""
        seed = torch.initial_seed()
        _relabel(_MARK)
        try:
            yield
        finally:
            if torch.initial_seed() == _MARK:
                _relabel(seed)

    def before_forward(self) -> None:
        """While torch.export runs, the model holds stand-ins, and afterwards all is put back."""
        self.has_left_forward = False
        with aten.without_function_modes():
            self._fingerprint = Fingerprint(self._model)
            self._pythons_generators = pythons_generators()

    def after_forward(self) -> None:
        with aten.without_function_modes():
            self.of_state |= self._fingerprint.has_changed()
        self.of_state |= self._pythons_generators != pythons_generators()
        del self._fingerprint
        self.has_left_forward = True

    def before_call(self, kwargs: Mapping[str, object]) -> None:
        if torch.initial_seed() != _MARK or kwargs.get("generator") is not None:
            self.of_seeding = True

    def note_write(self) -> None:
        self.of_state = True

    def note_write_to_an_array(self, where: str) -> None:
        self.write_to_an_array = self.write_to_an_array or where


def _relabel(seed: int) -> None:
    with aten.eager_mode():  # the caller may export stand-ins
        state = torch.get_rng_state()
        state[:_SEED_BYTES] = torch.from_numpy(np.array([seed], np.uint64).view(np.uint8))
        torch.set_rng_state(state)


def pythons_generators() -> object:
    _, words, position, *_ = np.random.get_state()
    return random.getstate(), bytes(words), position  # type: ignore[arg-type]
