"""A convolution grouped by the batch, as in StyleGAN2: the file with a dynamic batch against the static one.

Prints a Markdown table. Needs Linux for the memory.
"""

from __future__ import annotations

import argparse
import statistics

from timing import export, heading, interleave, peak_memory, ratio, row, session, start  # isort: skip

import torch
from torch import nn
from torch.nn import functional

SHAPES = (2, 64, 128, 128), (8, 64, 64, 64), (4, 256, 32, 32)


class Modulated(nn.Module):
    """Each sample has kernels of its own, and is one group of a single convolution."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(channels, channels, 3, 3))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        batch, channels, height, width = x.shape
        styles = x.mean((2, 3)).view(batch, 1, channels, 1, 1)
        kernels = (self.weight * styles).view(batch * channels, channels, 3, 3)
        y = functional.conv2d(x.view(1, batch * channels, height, width), kernels, padding=1, groups=batch)
        return y.view(batch, channels, height, width)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=5, help="how long to time each shape")
    seconds = parser.parse_args().seconds
    start()
    heading("Input, 1 thread", "static, ms", "dynamic, times that", "static, MB", "dynamic, times that")
    for shape in SHAPES:
        model, x = Modulated(shape[1]), torch.randn(shape)
        files = {"static": export(model, x, None), "dynamic": export(model, x, "portable", dynamic=(0,))}
        times = interleave({name: session(file, x, threads=1) for name, file in files.items()}, seconds)
        static, dynamic = (peak_memory(file, x) for file in files.values())
        milliseconds, slowdown = 1000 * statistics.median(times["static"]), ratio(times, "dynamic", "static")
        row(
            str(list(shape)),
            f"{milliseconds:.0f}",
            f"{slowdown:.2f}",
            f"{static / 1024:.0f}",
            f"{dynamic / static:.2f}",
        )


if __name__ == "__main__":
    main()
