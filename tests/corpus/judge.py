"""Export a case, load it in a runtime, and judge it against eager PyTorch."""

from __future__ import annotations

import contextlib
import itertools
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import harness
import numpy as np
import onnx
import onnxruntime as ort
import torch
from runtimes import Feed, Runner

import symbolics

TOLERANCE = {"float16": 1e-2, "float32": 2e-4, "float64": 1e-9}


@dataclass
class Case:
    """One unmodified model and the inputs that one exported file must serve.

    The first tuple of `inputs` is the export example. An axis whose size differs
    between the tuples is exported as dynamic. With `may_refuse`, symbolics' `UnsupportedError`
    counts as holding too, and so does its `ExportWarning` on a file that fails wherever it is not right.
    With `quiet`, a warning on a right file does not.
    """

    model: torch.nn.Module
    inputs: Sequence[tuple[torch.Tensor, ...]]
    random: bool = False
    draws: int = 2000
    tolerance: float | None = None
    train: bool = False
    may_refuse: bool = False
    quiet: bool = False
    export: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Setup:
    """What one run of the corpus varies. `load` and `after` come from `runtimes`."""

    load: Callable[[str, Sequence[Feed]], Runner | None]
    after: Callable[[str], None]
    opset: int | None
    noise: str


@dataclass(frozen=True)
class Entry:
    name: str
    build: Callable[[], Case]
    routes: tuple[str, ...]
    may_refuse: tuple[str, ...] = ()  # on these routes


CASES: list[Entry] = []


def case(*routes: str) -> Callable[[Callable[[], Case]], Callable[[], Case]]:
    """List a case for the given routes; all three when none is named. A `?` after one is `may_refuse` there."""
    names = tuple(each.rstrip("?") for each in routes) or harness.ROUTES
    lenient = tuple(each[:-1] for each in routes if each.endswith("?"))

    def register(build: Callable[[], Case]) -> Callable[[], Case]:
        CASES.append(Entry(f"{build.__module__}.{build.__name__}", build, names, lenient))
        return build

    return register


class Shortfall(Exception):
    """A case fell short; `stage` is export, invalid, load, run, warned, alarm, UNSAFE or WRONG."""

    def __init__(self, stage: str, detail: str) -> None:
        super().__init__(detail)
        self.stage = stage


@contextlib.contextmanager
def stage(name: str) -> Iterator[None]:
    try:
        yield
    except Shortfall:
        raise
    except Exception as error:
        while error.__cause__ is not None:
            error = error.__cause__
        raise Shortfall(name, f"{type(error).__name__}: {' '.join(str(error).split())}") from None


def tolerance_for(spec: Case, array: np.ndarray) -> float:
    return spec.tolerance or TOLERANCE.get(array.dtype.name, 0.0)


def compare_form(want: list[np.ndarray], got: list[np.ndarray]) -> None:
    forms = [[(a.shape, a.dtype.name) for a in side] for side in (want, got)]
    if forms[0] != forms[1]:
        raise Shortfall("WRONG", f"PyTorch gives {forms[0]}, the file gives {forms[1]}")


def compare_values(spec: Case, want: list[np.ndarray], got: list[np.ndarray]) -> None:
    for a, b in zip(want, got):
        tol = tolerance_for(spec, a)
        a, b = a.astype(np.float64), b.astype(np.float64)
        if not np.allclose(b, a, rtol=tol, atol=tol, equal_nan=True):
            raise Shortfall("WRONG", f"largest difference {np.abs(a - b).max():.3g} at shape {a.shape}")


def rank_correlation(samples: np.ndarray) -> np.ndarray:
    ranks = np.empty_like(samples)
    for j, column in enumerate(samples.T):
        ordered = np.sort(column)
        ranks[:, j] = np.searchsorted(ordered, column, "left") + np.searchsorted(ordered, column, "right")
    ranks -= ranks.mean(0)
    ranks /= np.maximum(np.linalg.norm(ranks, axis=0), 1e-12)
    return ranks.T @ ranks


def compare_distributions(want: np.ndarray, got: np.ndarray, tol: float) -> None:
    """Rows are runs, columns are output elements: compare marginals, spread and dependence."""
    runs = len(want)
    for name, test in [("NaN", np.isnan), ("infinity", np.isinf)]:
        if test(got).any() and not test(want).any():
            raise Shortfall("WRONG", f"{name} among the draws")
    want, got = (np.nan_to_num(side, nan=-2e30, posinf=1e30, neginf=-1e30) for side in (want, got))
    varied = np.array([np.unique(column, return_counts=True)[1].max() < 0.9 * runs for column in want.T])
    if (varied & (np.ptp(got, axis=0) == 0)).any():
        raise Shortfall("WRONG", "an element has the same value on every run")

    levels = np.linspace(0.02, 0.98, 25)
    above, below = [], []
    for a, b in zip(np.sort(want.T), np.sort(got.T)):
        points = a[(levels * runs).astype(int)]
        slack = tol * np.maximum(np.abs(points), min(a.std(), 1.0) or 1.0)
        above.append((np.searchsorted(b, points - slack, "left") - np.searchsorted(a, points, "left")) / runs)
        below.append((np.searchsorted(a, points, "right") - np.searchsorted(b, points + slack, "right")) / runs)
    gaps = np.concatenate([above, below], axis=1)
    noise = (0.5 / runs) ** 0.5
    if gaps.max() > 6 * noise:
        raise Shortfall("WRONG", f"an element's distribution is off by {gaps.max():.2f}")
    if not varied.any():
        return

    want, got = want[:, varied], got[:, varied]
    expected = rank_correlation(want)
    independent = len(expected) ** 2 / (expected**2).sum()
    if gaps[varied].mean(0).max() > 6 * noise / independent**0.5 + 0.003:
        raise Shortfall("WRONG", f"the distribution is off by {gaps[varied].mean(0).max():.3f}")
    low, centre, high = np.quantile(np.concatenate([want, got]), [0.01, 0.5, 0.99], axis=0)
    spreads = [(np.abs(side.clip(low, high) - centre) / np.maximum(high - low, 1e-30)).mean(1) for side in (want, got)]
    error = (sum(side.var() for side in spreads) / runs) ** 0.5
    if abs(spreads[1].mean() - spreads[0].mean()) > 5.5 * error + max(tol, 0.01) * spreads[0].mean():
        raise Shortfall("WRONG", f"the spread is {spreads[1].mean() / spreads[0].mean():.2f} times PyTorch's")
    drift = np.abs(expected - rank_correlation(got)).max()
    if drift > 7 * (2 / runs) ** 0.5:
        raise Shortfall("WRONG", f"draws are shared or unshared wrongly: correlation off by {drift:.2f}")


def sample(run: Callable[[], list[np.ndarray]], picks: list[np.ndarray], runs: int) -> np.ndarray:
    rows = [[out.ravel()[pick] for out, pick in zip(run(), picks)] for _ in range(runs)]
    return np.array([np.concatenate(row) for row in rows], dtype=np.float64)


def check_file(path: str, setup: Setup) -> None:
    proto = onnx.load(path)
    harness.assert_standard(proto)
    if setup.noise != "runtime" and harness.draws_in(proto):
        raise ValueError("the file still draws from the runtime's generator")


def is_refusal(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, symbolics.UnsupportedError) or is_refusal(error.__cause__))


def export_and_listen(spec: Case, model: torch.nn.Module, route: str, path: str, opset: int | None) -> str | None:
    """Export, and return symbolics' warning if it gives one. Its refusal is a shortfall of stage `warned`."""
    with harness.export_warnings() as messages:
        try:
            onnx.save(harness.export_as_is(model, spec.inputs, route, opset, **spec.export), path)
        except Exception as error:
            if is_refusal(error):
                raise Shortfall("warned", " ".join(str(error).split())) from None
            raise
    return next(iter(messages), None)


def replayed(model: torch.nn.Module, inputs: tuple[torch.Tensor, ...], seed: int) -> tuple[list[np.ndarray], Feed]:
    """Eager's outputs under `symbolics.replay`, and the feeds that should make either kind of file give them."""
    with symbolics.replay(seed) as noise:
        outputs = run_eager(model, inputs)
    return outputs, {"noise_seed": np.array(seed, np.int64), **noise}


def run_eager(model: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> list[np.ndarray]:
    return [each.numpy().copy() for each in harness.eager(model, inputs)]


def judge(entry: Entry, route: str, setup: Setup) -> None:
    """Return if the case holds on this route; raise Shortfall if not."""
    torch.manual_seed(0)
    ort.set_seed(987654321)
    with stage("case"):
        spec = entry.build()
        model = spec.model.train(spec.train)
    warning = None
    try:
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, "model.onnx")
            with stage("export"):
                warning = export_and_listen(spec, model, route, path, setup.opset)
            judge_file(spec, model, path, setup)
    except Shortfall as shortfall:
        if not warning and shortfall.stage != "warned":
            raise
        if shortfall.stage == "WRONG":
            raise Shortfall("UNSAFE", f"{shortfall} ({warning})") from None
        if not spec.may_refuse and route not in entry.may_refuse:
            raise Shortfall("warned", f"{shortfall} ({warning})" if warning else str(shortfall)) from None
    else:
        if warning and spec.quiet:
            raise Shortfall("alarm", warning)


def judge_file(spec: Case, model: torch.nn.Module, path: str, setup: Setup) -> None:
    with stage("invalid"):
        check_file(path, setup)
    with stage("load"):
        setup.after(path)
        used = {each.name for each in onnx.load(path, load_external_data=False).graph.input}

        def feed_of(inputs: tuple[torch.Tensor, ...], seed: int) -> Feed:
            feed = {f"in{i}": t.numpy() for i, t in enumerate(inputs)} | {"noise_seed": np.array(seed, np.int64)}
            if setup.noise == "inputs":
                feed |= replayed(model, inputs, seed)[1]
            return {name: array for name, array in feed.items() if name in used}

        run = setup.load(path, [feed_of(inputs, 0) for inputs in spec.inputs])
    if run is None:  # this runtime can only build here
        return
    failures = []
    for inputs in spec.inputs:
        with stage("case"):
            want = run_eager(model, inputs)
        try:
            with stage("run"):
                got = run(feed_of(inputs, 0))
        except Shortfall as failure:  # a loud failure here must not hide a wrong result on a later input
            failures.append(failure)
            continue
        compare_form(want, got)
        if not spec.random:
            compare_values(spec, want, got)
            continue
        for seed in (0, 42, -(2**40), 42) if setup.noise != "runtime" else ():
            with stage("run"):
                compare_values(spec, replayed(model, inputs, seed)[0], run(feed_of(inputs, seed)))
        generator, seeds = np.random.default_rng(0), itertools.count()
        picks = [
            np.unique(np.r_[np.arange(min(a.size, 24)), generator.permutation(a.size)[:40]]).astype(int) for a in want
        ]
        compare_distributions(
            sample(lambda: run_eager(model, inputs), picks, spec.draws),  # noqa: B023
            sample(lambda: run(feed_of(inputs, next(seeds))), picks, spec.draws),  # noqa: B023
            max(tolerance_for(spec, a) for a in want),
        )
    if failures:
        raise failures[0]
