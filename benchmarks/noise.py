"""Time the noise modes, the samplers that reject, and `verify` on a model that samples. Needs the `bench` extra."""

from __future__ import annotations

import argparse
import statistics

from timing import Call, export, heading, interleave, peak_memory, ratio, row, session, start  # isort: skip

import onnx
import torch
from torch import nn
from torch.nn import functional

import symbolics


class Vocoder(nn.Module):
    """Upsamples frames to a waveform, with noise at every rate."""

    def __init__(self) -> None:
        super().__init__()
        self.ups = nn.ModuleList(nn.ConvTranspose1d(n, n // 2, 8, 4, 2) for n in (128, 64, 32))
        self.convs = nn.ModuleList(nn.Conv1d(n, n, 7, padding=3) for n in (64, 32, 16))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for up, conv in zip(self.ups, self.convs):
            x = functional.leaky_relu(up(x))
            x = x + conv(x + 0.1 * torch.randn_like(x))
        return x.mean(1).tanh()


def sampling_vae() -> nn.Module:
    from diffusers import AutoencoderKL

    blocks = {"up_block_types": ("UpDecoderBlock2D",) * 2, "down_block_types": ("DownEncoderBlock2D",) * 2}
    vae = AutoencoderKL(block_out_channels=(32, 64), **blocks)
    return Call(lambda x: vae(x, sample_posterior=True).sample, vae).eval()


def seed_table(seconds: float, only: str) -> None:
    heading("1 thread", "stock, ms", 'noise="seed"', "in small integers")
    for name, build, shape in (
        ("randn 262,144", lambda: Call(torch.randn_like), (262144,)),
        ("rand 262,144", lambda: Call(torch.rand_like), (262144,)),
        ("VAE", sampling_vae, (1, 3, 64, 64)),
        ("vocoder", Vocoder, (1, 128, 200)),
    ):
        if only in name:
            model, x = build(), torch.randn(shape)
            files = {
                "stock": export(model, x, None),
                "seed": export(model, x, "portable", noise="seed"),
                "small": export(model, x, "tensorrt", noise="seed"),
            }
            times = interleave({mode: session(file, x, 1) for mode, file in files.items()}, seconds)
            speeds = [f"{ratio(times, 'stock', form):.2g}" for form in ("seed", "small")]
            row(name, f"{statistics.median(times['stock']) * 1e3:.2f}", *speeds)


def rejection_table(seconds: float) -> None:
    heading("A million elements, 1 thread", "eager, ms", "times eager's time", "memory, MB")
    for name, sampler, value in (
        ("poisson, rate 4", torch.poisson, 4.0),
        ("poisson, rate 12", torch.poisson, 12.0),
        ("poisson, rate 1000", torch.poisson, 1000.0),
        ("binomial, 10 trials", lambda x: torch.binomial(x, torch.full_like(x, 0.3)), 10.0),
        ("binomial, 40 trials", lambda x: torch.binomial(x, torch.full_like(x, 0.3)), 40.0),
        ("gamma, shape 2", lambda x: torch.distributions.Gamma(x, 1.0, validate_args=False).sample(), 2.0),
    ):
        model, x = Call(sampler), torch.full((10**6,), value)
        file = export(model, x, "portable")
        times = interleave({"eager": lambda: model(x), "file": session(file, x, 1)}, seconds, rounds=3)  # noqa: B023
        memory = peak_memory(file, x, value, 1) / 1024
        row(
            name,
            f"{statistics.median(times['eager']) * 1e3:.0f}",
            f"{ratio(times, 'file', 'eager'):.1f}",
            f"{memory:.0f}",
        )


def verify_table() -> None:
    """A file without its record gets the test of distributions."""
    model, x = sampling_vae(), torch.randn(1, 3, 32, 32)
    recorded, bare = (onnx.load_from_string(export(model, x, "portable")) for _ in range(2))
    del bare.metadata_props[:]
    symbolics.verify(model, recorded, (x,)).assert_ok()  # pays for the imports
    runs = {"value": recorded, "distribution": bare}
    calls = {name: lambda file=file: symbolics.verify(model, file, (x,)).assert_ok() for name, file in runs.items()}
    times = interleave(calls, 0, rounds=1, prepare=lambda: None)
    heading("verify", "by distribution, s", "by value is faster by")
    row("VAE that samples", f"{times['distribution'][0]:.1f}", f"{ratio(times, 'distribution', 'value'):.0f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="how long to time each row")
    parser.add_argument("--only", default="", help="time only the first table's rows whose name contains this")
    options = parser.parse_args()
    start()
    torch.set_num_threads(1)
    seed_table(options.seconds, options.only)
    if not options.only:
        rejection_table(options.seconds)
        verify_table()


if __name__ == "__main__":
    main()
