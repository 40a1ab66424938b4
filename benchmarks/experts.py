"""A mixture of experts in which each token picks two: the file with 64 experts against the one with 8.

Prints a Markdown table.
"""

from __future__ import annotations

import argparse
import statistics

from timing import export, heading, interleave, ratio, row, session, start  # isort: skip

import torch
from torch import nn

WIDTH, INNER, CHOSEN = 512, 1024, 2
TOKENS = 1, 32, 512


class Experts(nn.Module):
    """Sorts the tokens by their experts, and multiplies each group by its own weights."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count, self.router = count, nn.Linear(WIDTH, count)
        self.up = nn.Parameter(torch.randn(count, WIDTH, INNER) / WIDTH**0.5)
        self.down = nn.Parameter(torch.randn(count, INNER, WIDTH) / INNER**0.5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        shares, chosen = self.router(x).softmax(-1).topk(CHOSEN)
        experts, order = chosen.flatten().sort()
        ends = (experts <= torch.arange(self.count)[:, None]).sum(1).int()
        inner = torch._grouped_mm(x[order // CHOSEN], self.up, ends).relu()
        results = torch._grouped_mm(inner, self.down, ends)[order.argsort()]
        return (results.view(-1, CHOSEN, WIDTH) * shares[..., None]).sum(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="how long to time each count of tokens")
    seconds = parser.parse_args().seconds
    start()
    files = {str(count): export(Experts(count), torch.randn(4, WIDTH), "portable", dynamic=(0,)) for count in (8, 64)}
    heading("Tokens, 1 thread", "8 experts, ms", "64 experts, times that")
    for tokens in TOKENS:
        x = torch.randn(tokens, WIDTH)
        times = interleave({name: session(file, x, threads=1) for name, file in files.items()}, seconds)
        row(str(tokens), f"{1000 * statistics.median(times['8']):.2f}", f"{ratio(times, '64', '8'):.2f}")


if __name__ == "__main__":
    main()
