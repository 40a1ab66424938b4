"""What the benchmarks share: exporting, timing contenders side by side, and printing tables."""

from __future__ import annotations

import contextlib
import io
import json
import logging
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

# Idle threads that spin would take a core from whichever contender runs next.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"

import numpy
import onnxruntime
import torch
from torch import nn

import symbolics

Times = dict[str, list[float]]  # of each contender, in each round


class Call(nn.Module):
    def __init__(self, function: Callable[..., Any], module: nn.Module | None = None) -> None:
        super().__init__()
        self.function, self.module = function, module

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.function(x)


def start(quiet: bool = False) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.manual_seed(0)
    if not quiet:
        print(f"torch {torch.__version__}, ONNX Runtime {onnxruntime.__version__}")


def export(
    model: nn.Module, x: torch.Tensor, target: str | None, dynamic: tuple[int, ...] = (), noise: str = "runtime"
) -> bytes:
    file = io.BytesIO()
    with symbolics.installed(target=target, noise=noise) if target else contextlib.nullcontext():
        torch.onnx.export(model.eval(), (x,), file, dynamo=False, input_names=["x"], dynamic_axes={"x": list(dynamic)})
    return file.getvalue()


def session(file: bytes, x: torch.Tensor, threads: int) -> Callable[[], Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.force_spinning_stop", "1")
    loaded = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    feed = {each.name: x.numpy() if each.name == "x" else numpy.array(7) for each in loaded.get_inputs()}
    return lambda: loaded.run(None, feed)


def interleave(
    runs: dict[str, Callable[[], Any]], seconds: float, rounds: int = 9, prepare: Callable[[], Any] | None = None
) -> Times:
    """A timed call follows `prepare`, or an untimed call of its own to level the caches."""
    times: Times = {name: [] for name in runs}
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or min(map(len, times.values())) < rounds:
        for name, run in random.sample(list(runs.items()), len(runs)):
            (prepare or run)()
            begin = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - begin)
    return times


def ratio(times: Times, top: str, bottom: str) -> float:
    """Taken round by round, so that a slow spell of the machine hits both sides."""
    return statistics.median(a / b for a, b in zip(times[top], times[bottom]))


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def megabytes(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def in_a_new_process(function: Callable[..., float], *args: object) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


_PEAK_MEMORY = """
import json, sys, numpy, onnxruntime
def kilobytes(field):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(field))
loaded, x = onnxruntime.InferenceSession(sys.argv[1]), numpy.ones(json.loads(sys.argv[2]), "f")
x *= float(sys.argv[3])
x[..., ::2] *= float(sys.argv[4])
before = kilobytes("VmRSS")
loaded.run(None, {each.name: x for each in loaded.get_inputs()})
print(kilobytes("VmHWM") - before)
"""


def peak_memory(file: bytes, x: torch.Tensor, value: float = 1, every_other: float = -1) -> int:
    """In kilobytes, of one run in a new process."""
    with tempfile.NamedTemporaryFile(suffix=".onnx") as saved:
        Path(saved.name).write_bytes(file)
        arguments = saved.name, json.dumps(x.shape), str(value), str(every_other)
        return int(subprocess.check_output([sys.executable, "-c", _PEAK_MEMORY, *arguments]))
