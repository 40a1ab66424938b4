"""What installing adds to the time and the peak memory of tracing a model that PyTorch alone exports.

Prints two Markdown tables. Needs Linux for the memory.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import gc
import math
import os
import statistics
import tempfile
from collections.abc import Callable

from timing import Call, heading, in_a_new_process, interleave, megabytes, ratio, row, start  # isort: skip

import torch
from torch import nn

import symbolics

LAYERS, WIDTH, HEADS = 48, 64, 4
Subject = tuple[nn.Module, torch.Tensor]  # whose first two axes are dynamic


class Attention(nn.Module):
    """A layer as people write it by hand."""

    def __init__(self) -> None:
        super().__init__()
        self.norm, self.project = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH)
        self.mix = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        batch, length, width = x.shape
        assert width == WIDTH
        parts = self.project(self.norm(x)).chunk(3, -1)
        query, key, value = (each.view(batch, length, HEADS, -1).transpose(1, 2) for each in parts)
        scores = query @ key.transpose(-2, -1) / math.sqrt(query.size(-1))
        future = torch.ones(length, length).triu(1).bool()
        weights = scores.masked_fill(future, -math.inf).softmax(-1)
        return x + self.mix((weights @ value).transpose(1, 2).reshape(batch, length, width))


def encoder() -> Subject:
    layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 2 * WIDTH, batch_first=True)
    return nn.TransformerEncoder(layer, LAYERS), torch.randn(2, 16, WIDTH)


def by_hand() -> Subject:
    return nn.Sequential(*(Attention() for _ in range(LAYERS))), torch.randn(2, 16, WIDTH)


def large(step: Callable[[torch.Tensor], torch.Tensor]) -> Subject:
    """512 MB of weights, and then `step`."""
    layers = nn.Sequential(*(nn.Linear(2048, 2048) for _ in range(32)))
    return Call(lambda x: step(layers(x)), layers), torch.randn(2, 24, 2048)


def masked(x: torch.Tensor) -> torch.Tensor:
    steps = torch.arange(x.size(1))
    mask = steps[:, None] >= steps
    return mask.float() @ x / math.sqrt(mask.unsqueeze(0).size(0))


def noisy(x: torch.Tensor) -> torch.Tensor:
    return x + torch.randn_like(x) * torch.rand_like(x)


TIMED = {"nn.TransformerEncoder": encoder, "attention by hand": by_hand}
WEIGHED = {"a mask": functools.partial(large, masked), "draws": functools.partial(large, noisy)}


def export(model: nn.Module, x: torch.Tensor, is_installed: bool) -> None:
    with tempfile.TemporaryDirectory() as folder, symbolics.installed() if is_installed else contextlib.nullcontext():
        file = os.path.join(folder, "model.onnx")
        torch.onnx.export(model.eval(), (x,), file, dynamo=False, input_names=["x"], dynamic_axes={"x": [0, 1]})


def peak_memory(name: str, is_installed: bool) -> float:
    start(quiet=True)
    export(*WEIGHED[name](), is_installed)
    return megabytes("VmHWM")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9, help="how often to time each export")
    parser.add_argument("--only", default="", help="only the models whose name contains this")
    options = parser.parse_args()
    start()
    torch.set_num_threads(1)

    heading(f"{LAYERS} layers, dynamic batch and length", "PyTorch alone, s", "installed, times that")
    for name in (each for each in TIMED if options.only in each):
        model, x = TIMED[name]()
        exports = {side: functools.partial(export, model, x, side == "ours") for side in ("stock", "ours")}
        times = interleave(exports, 0, options.rounds, prepare=gc.collect)
        row(name, f"{statistics.median(times['stock']):.1f}", f"{ratio(times, 'ours', 'stock'):.2f}")

    heading("512 MB of weights, and", "PyTorch alone, MB", "installed, MB more")
    for name in (each for each in WEIGHED if options.only in each):
        stock, ours = (in_a_new_process(peak_memory, name, is_installed) for is_installed in (False, True))
        row(name, f"{stock:.0f}", f"{ours - stock:.0f}")


if __name__ == "__main__":
    main()
