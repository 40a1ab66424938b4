"""The time and peak memory of exporting ResNet-50 with branches and checks, against the plain model in the same run.

Prints a Markdown table. Needs the `bench` extra, and Linux for the memory.
"""

from __future__ import annotations

import argparse
import functools
import gc
import io
import statistics
from collections.abc import Callable

from timing import heading, in_a_new_process, interleave, megabytes, ratio, row, start  # isort: skip

import torch
from torch import nn
from torchvision.models import resnet50

import symbolics

PLAIN = "plain"


class Gated(nn.Module):
    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.block = block

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.block(x) if x.mean() > 0.01 else x


def check(module: nn.Module, args: object, result: torch.Tensor) -> None:
    if result.isnan().any():
        raise FloatingPointError("a layer has diverged")


def with_gates(model: nn.Module, count: int) -> None:
    """Each may skip the last block of a stage."""
    for stage in [model.layer3, model.layer1, model.layer2, model.layer4][:count]:
        stage[-1] = Gated(stage[-1])


def with_checks(model: nn.Module, count: int) -> None:
    """Spread over the whole depth."""
    norms = [each for each in model.modules() if isinstance(each, nn.BatchNorm2d)]
    for number in range(count):
        norms[(number + 1) * len(norms) // count - 1].register_forward_hook(check)


VARIANTS: dict[str, Callable[[nn.Module], None]] = {
    PLAIN: lambda model: None,
    "one branch": functools.partial(with_gates, count=1),
    "16 paths": functools.partial(with_gates, count=4),
    "24 checks": functools.partial(with_checks, count=24),
}


def exporter(variant: str, dynamo: bool) -> Callable[[], object]:
    model, x = resnet50(weights=None), torch.randn(1, 3, 224, 224)
    VARIANTS[variant](model)

    @symbolics.installed()
    def export() -> None:
        torch.onnx.export(model.eval(), (x,), io.BytesIO(), dynamo=dynamo, verbose=False)

    return export


def peak_memory(variant: str, dynamo: bool) -> float:
    """Of a new process that exports once."""
    start(quiet=True)
    exporter(variant, dynamo)()
    return megabytes("VmHWM")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="how often to time each export")
    parser.add_argument("--only", default="", help="beside the plain model, only those whose name contains this")
    options = parser.parse_args()
    start()
    torch.set_num_threads(1)
    variants = [name for name in VARIANTS if name == PLAIN or options.only in name]
    heading("Exporter", "ResNet-50", "time, s", "times the plain model's", "peak memory, MB")
    for name, dynamo in (("TorchScript", False), ("dynamo", True)):
        exports = {variant: exporter(variant, dynamo) for variant in variants}
        exports[PLAIN]()  # the exporter's imports
        times = interleave(exports, 0, options.rounds, prepare=gc.collect)
        for variant in variants:
            memory = in_a_new_process(peak_memory, variant, dynamo)
            seconds, factor = statistics.median(times[variant]), ratio(times, variant, PLAIN)
            row(name, variant, f"{seconds:.1f}", f"{factor:.1f}", f"{memory:.0f}")


if __name__ == "__main__":
    main()
