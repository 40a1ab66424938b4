"""Time stock's file, both targets, eager PyTorch and an elementwise floor, interleaved in one run.

Prints Markdown tables of ratios. Needs the `bench` extra.
"""

from __future__ import annotations

import argparse
import functools
import gc
import importlib.util
import io
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from timing import Call, Times, export, heading, interleave, peak_memory, ratio, row, session, start  # isort: skip

import torch
from torch import nn
from torch.nn import functional

import symbolics

COLUMNS = ("portable", "cpu", "eager", "floor")
GROUP_NORMS = [((1, 320, 64, 64), 32), ((1, 128, 256, 256), 32), ((8, 256, 14, 14), 32), ((2, 64, 128, 128), 1)]
IMAGE = (2, 64, 128, 128)


class AfterBranch(nn.Module):
    """Scripted, this hides the rank from its layer: the branch that is never taken has another."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layer(x.view([-1, 64, 128, 128]) if x.size(0) < 100 else x.view([-1, 64, 16384]))


class NoisyBlock(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.conv, self.norm = nn.Conv2d(before, after, 3, padding=1), nn.GroupNorm(8, after)
        self.gain = nn.Parameter(torch.rand(after, 1, 1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.conv(functional.interpolate(x, scale_factor=2.0))
        return functional.leaky_relu(self.norm(x + self.gain * torch.randn_like(x)), 0.2)


@dataclass
class Case:
    name: str
    model: nn.Module
    shape: tuple[int, ...]
    dynamic: tuple[int, ...] = ()  # in our files only; stock's stays static
    ours: nn.Module | None = None  # what we export, if it is not `model`
    is_model: bool = False


def trained(model: nn.Module) -> nn.Module:
    for parameter in model.parameters():
        nn.init.uniform_(parameter, 0.5, 1.5)
    return model.eval()


def label(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def cases() -> list[Case]:
    from diffusers import AutoencoderKL

    blocks = {"up_block_types": ("UpDecoderBlock2D",) * 3, "down_block_types": ("DownEncoderBlock2D",) * 3}
    decoder = AutoencoderKL(block_out_channels=(32, 64, 64), **blocks).decoder
    generator = nn.Sequential(NoisyBlock(64, 64), NoisyBlock(64, 32), NoisyBlock(32, 16), nn.Conv2d(16, 3, 1))
    group = trained(nn.GroupNorm(32, 64))
    found = [
        *(Case(f"group_norm {label(s)}, G={g}", trained(nn.GroupNorm(g, s[1])), s) for s, g in GROUP_NORMS),
        *(Case(f"dynamic {label(s)}, G={g}", trained(nn.GroupNorm(g, s[1])), s, (0, 2, 3)) for s, g in GROUP_NORMS),
        Case("randn 262,144", Call(lambda x: torch.randn(262144)), (262144,)),
        Case("randn 262,144, dynamic", Call(torch.randn_like), (262144,), (0,)),
        Case("instance_norm", trained(nn.InstanceNorm2d(64, affine=True)), IMAGE),
        Case("layer_norm 8x197x768", trained(nn.LayerNorm(768)), (8, 197, 768)),
        Case("batch_norm", trained(nn.BatchNorm2d(64)), IMAGE),
        Case("instance_norm, unknown channels", Call(functional.instance_norm), IMAGE, (0, 1, 2, 3)),
        Case("layer_norm, unknown shape", Call(lambda x: functional.layer_norm(x, x.shape[1:])), IMAGE, (0, 1, 2, 3)),
    ]
    if hasattr(torch.jit, "script"):
        found.append(Case("group_norm, unknown rank", group, IMAGE, (0,), torch.jit.script(AfterBranch(group))))
    found.append(Case("VAE decoder", decoder, (1, 4, 32, 32), is_model=True))
    return [*found, Case("noisy generator", generator, (1, 64, 32, 32), is_model=True)]


def measure(case: Case, threads: int, seconds: float) -> Times:
    x = torch.randn(case.shape)
    torch.set_num_threads(threads)
    runs = {"stock": session(export(case.model, x, None), x, threads)}
    for target in ("portable", "cpu"):
        runs[target] = session(export(case.ours or case.model, x, target, case.dynamic), x, threads)
    runs["eager"] = torch.no_grad()(lambda: case.model(x))
    if not case.is_model:
        runs["floor"] = session(export(Call(lambda y: y * 2), x, None), x, threads)
    return interleave(runs, seconds)


def speed_table(threads: int, seconds: float, only: str) -> dict[str, dict[str, float]]:
    heading(f"{threads} thread{'s' * (threads > 1)}", "stock, ms", *COLUMNS)
    ratios: dict[str, dict[str, float]] = {}
    for case in (case for case in cases() if only in case.name):
        times = measure(case, threads, seconds)
        ratios[case.name] = {column: ratio(times, "stock", column) for column in COLUMNS if column in times}
        cells = (f"{ratios[case.name][column]:.2f}" if column in times else "" for column in COLUMNS)
        row(case.name, f"{statistics.median(times['stock']) * 1e3:.2f}", *cells)
        if len(ratios) in (len(GROUP_NORMS), 2 * len(GROUP_NORMS)) and not only:
            latest = list(ratios.values())[-len(GROUP_NORMS) :]
            means = (statistics.geometric_mean(each[column] for each in latest) for column in COLUMNS)
            row("**geometric mean of those four**", "", *(f"**{mean:.2f}**" for mean in means))
    return ratios


def openvino_table(seconds: float) -> None:
    import openvino

    def compiled(file: bytes, x: torch.Tensor) -> Callable[[], Any]:
        core, options = openvino.Core(), {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
        request = core.compile_model(core.read_model(file), "CPU", options).create_infer_request()
        return lambda: request.infer([x.numpy()], share_inputs=True, share_outputs=True)

    heading(
        f"OpenVINO {openvino.__version__.partition('-')[0]}, 1 thread", "stock, ms", "openvino", "with dynamic axes"
    )
    for case in cases():
        if case.name.startswith(("group_norm ", "layer_norm ", "VAE")):
            x, cells = torch.randn(case.shape), []
            for axes in ((), (0, 2, 3) if len(case.shape) == 4 else (0, 1)):
                runs = {str(target): compiled(export(case.model, x, target, axes), x) for target in (None, "openvino")}
                times = interleave(runs, seconds)
                cells = cells or [f"{statistics.median(times['None']) * 1e3:.2f}"]
                cells.append(f"{ratio(times, 'None', 'openvino'):.2f}")
            row(case.name, *cells)


def scaling_table(seconds: float) -> None:
    heading("At ten times the elements, `cpu`", "time", "memory", "file size")
    for name, model in {
        "group_norm": trained(nn.GroupNorm(32, 64)),
        "layer_norm over x.shape[1:]": Call(lambda x: functional.layer_norm(x, x.shape[1:])),
        "randn_like": Call(torch.randn_like),
        "adaptive_avg_pool2d to 7x7": nn.AdaptiveAvgPool2d(7),
    }.items():
        inputs = {"small": torch.randn(1, 64, 256, 256), "large": torch.randn(1, 64, 2560, 256)}
        dynamic = (2, 3) if "pool" in name else ()
        files = {size: export(model, x, "cpu", dynamic) for size, x in inputs.items()}
        times = interleave({size: session(files[size], x, 1) for size, x in inputs.items()}, seconds, rounds=3)
        memory = {size: peak_memory(files[size], x) for size, x in inputs.items()}
        lengths = {size: len(file) for size, file in files.items()}
        growth = ratio(times, "large", "small"), *(each["large"] / each["small"] for each in (memory, lengths))
        row(name, *(f"{each:.1f}x" for each in growth))


def operator_scaling_table(seconds: float) -> None:
    from torchvision.ops import deform_conv2d

    def deformed(x: torch.Tensor) -> torch.Tensor:
        image = x.view(1, 2, -1, 100)
        return deform_conv2d(image, image.repeat(1, 9, 1, 1), torch.ones(2, 2, 3, 3), padding=1)

    def folded(x: torch.Tensor) -> torch.Tensor:
        return functional.fold(x.view(1, 4, -1), [x.size(0) // 400 + 1, 101], 2)

    heading("From 400,000 to 4,000,000 elements", "time", "memory")
    for name, function in {
        "cumprod": lambda x: x.cumprod(0),
        "cummax": lambda x: x.cummax(0)[0],
        "stable sort": lambda x: x.sort(stable=True)[1],
        "quantile": lambda x: x.quantile(0.8),
        "searchsorted": lambda x: torch.searchsorted(x.abs().cumsum(0), x * x.size(0)),
        "inverse of 4x4 matrices": lambda x: torch.linalg.inv(x.view(-1, 4, 4) + 9 * torch.eye(4)),
        "fold": folded,
        "deformable convolution": deformed,
    }.items():
        inputs = {"small": torch.randn(400_000).sign(), "large": torch.randn(4_000_000).sign()}
        file = export(Call(function), inputs["small"], "portable", (0,))
        times = interleave({size: session(file, x, 1) for size, x in inputs.items()}, seconds, rounds=3)
        memory = peak_memory(file, inputs["large"]) / peak_memory(file, inputs["small"])
        row(name, f"{ratio(times, 'large', 'small'):.1f}x", f"{memory:.1f}x")


def export_time_table(seconds: float) -> None:
    from torchvision.models import resnet50

    torch.set_num_threads(1)
    model, x = resnet50(weights=None).eval(), torch.randn(1, 3, 224, 224)
    heading("Exporting ResNet-50", "stock, s", "installed")
    for name, run in {
        "TorchScript": lambda: torch.onnx.export(model, (x,), io.BytesIO(), dynamo=False),
        "dynamo": lambda: torch.onnx.export(model, (x,), dynamo=True, verbose=False),
    }.items():
        # A collection of the last export's garbage would land on whichever runs next.
        times = interleave({"stock": run, "installed": symbolics.installed()(run)}, seconds, prepare=gc.collect)
        row(name, f"{statistics.median(times['stock']):.2f}", f"{ratio(times, 'stock', 'installed'):.2f}")


def growth_table(seconds: float) -> None:
    def padded(x: torch.Tensor, rounds: int) -> torch.Tensor:
        n = x.size(1)
        for _ in range(rounds):
            n = n + n % 2
            n = n - n % 3
        return functional.pad(x, [0, n])

    heading("Export time, trace", "grows by")
    x = torch.ones(2, 8)
    for name, models in {
        "100 to 400 dropouts": [Call(lambda x, n=n: sum(functional.dropout(x) for _ in range(n))) for n in (100, 400)],
        "4 to 8 rounds of size arithmetic": [Call(functools.partial(padded, rounds=n)) for n in (4, 8)],
    }.items():
        runs = {size: functools.partial(export, model, x, "portable", (1,)) for size, model in zip("ab", models)}
        row(name, f"{ratio(interleave(runs, seconds, rounds=3, prepare=gc.collect), 'b', 'a'):.1f}x")


def plot(ratios: dict[str, dict[str, float]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 8), layout="constrained")
    axes = figure.subplots()
    for offset, column in enumerate(COLUMNS[:3]):
        places = [position + (offset - 1) * 0.27 for position in range(len(ratios))]
        axes.barh(places, [each[column] for each in ratios.values()], 0.27, label=column)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(yticks=range(len(ratios)), yticklabels=list(ratios), xlabel="speed relative to stock's file, one thread")
    axes.invert_yaxis()
    axes.legend()
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="how long to time each row")
    parser.add_argument("--plot", type=Path, help="where to save the one-thread plot")
    parser.add_argument("--only", default="", help="time only the rows whose name contains this")
    options = parser.parse_args()
    start()
    ratios = speed_table(1, options.seconds, options.only)
    if options.plot:
        plot(ratios, options.plot)
    speed_table(2, options.seconds, options.only)
    if not options.only:
        if importlib.util.find_spec("openvino"):
            openvino_table(options.seconds)
        scaling_table(options.seconds)
        operator_scaling_table(options.seconds)
        growth_table(options.seconds)
        export_time_table(options.seconds * 25)


if __name__ == "__main__":
    main()
