"""What the user chose."""

from __future__ import annotations

import operator
from dataclasses import dataclass

import torch

from .runtimes import RUNTIMES, Runtime

TARGETS = ("portable", "cpu", *RUNTIMES)
NOISE_MODES = ("runtime", "seed", "inputs")


@dataclass(frozen=True)
class Settings:
    seed: int | None = None
    target: str = "portable"
    noise: str = "runtime"
    strict: bool = True

    @property
    def runtime(self) -> Runtime | None:
        """The target, unless that is ONNX Runtime."""
        return RUNTIMES.get(self.target)

    @property
    def widest_float(self) -> torch.dtype:
        return torch.float32 if self.runtime else torch.float64

    def __post_init__(self) -> None:
        for name, given, valid in (("target", self.target, TARGETS), ("noise mode", self.noise, NOISE_MODES)):
            if given not in valid:
                raise ValueError(f"unknown {name} {given!r}; the valid {name}s are {', '.join(map(repr, valid))}")
        if self.seed is None:
            return
        try:
            object.__setattr__(self, "seed", operator.index(self.seed))
        except TypeError:
            raise TypeError(f"seed must be an integer or None, not {self.seed!r}") from None
        if self.noise != "runtime":
            raise ValueError(
                f"seed= belongs to noise='runtime'. With noise={self.noise!r} each request brings its own noise, "
                "so leave seed= out."
            )
