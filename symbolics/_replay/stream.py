"""The stream of a `noise="seed"` file, in numpy. docs/noise.md states it, and it is a promise."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch

from onnxscript_ops._interface import NORMAL

SEED_INPUT = "noise_seed"
MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
ROUNDS = 10
_LOW = np.uint64(2**32 - 1)
_HALF = np.uint64(32)


def input_name(number: int) -> str:
    return f"noise_{number}"


def _philox(counters: np.ndarray, key: int) -> np.ndarray:
    """[counters, 4] words of Philox4x32-10."""
    a = counters & _LOW
    b = counters >> _HALF
    c = np.zeros_like(counters)
    d = np.zeros_like(counters)
    for done in range(ROUNDS):
        first, second = (np.uint64((part + done * step) % 2**32) for part, step in zip((key, key >> 32), KEY_STEPS))
        left = a * np.uint64(MULTIPLIERS[0])
        right = c * np.uint64(MULTIPLIERS[1])
        a = (right >> _HALF) ^ b ^ first
        b = right & _LOW
        c = (left >> _HALF) ^ d ^ second
        d = left & _LOW
    return np.stack([a, b, c, d], axis=1).astype(np.uint32)


def draw(seed: int, number: int, kind: str, shape: tuple[int, ...], dtype: torch.dtype) -> np.ndarray:
    """The noise that a seed gives for draw `number`. This is a stored format: see docs/noise.md."""
    count = math.prod(shape)
    real: Any = np.float64 if dtype == torch.float64 else np.float32
    folded = _philox(np.array([number], np.uint64), seed % 2**64)[0].tolist()
    key = folded[0] | folded[1] << 32
    offset = folded[2] | folded[3] << 32
    words = _philox(np.arange((count + 3) // 4, dtype=np.uint64) + np.uint64(offset), key).reshape(-1)
    if kind == NORMAL:
        shares = words.astype(real) * real(2.0**-32) + real(2.0**-33)
        radius = np.sqrt(np.log(shares[0::2]) * real(-2))
        angle = shares[1::2] * real(2 * math.pi)
        values = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1).reshape(-1)
    elif dtype == torch.float64:  # the top byte, which float32 leaves out, goes below the others
        values = (words << np.uint32(8) | words >> np.uint32(24)).astype(real) * 2.0**-32
    else:
        values = (words & np.uint32(2**24 - 1)).astype(real) * real(2.0**-24)
    return values[:count].reshape(shape)
