"""Installing and uninstalling."""

from __future__ import annotations

import contextlib
import logging
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from onnxscript_ops._interface import (
    Captured,
    DynamoHooks,
    Export,
    Exported,
    ExportWarning,
    Patches,
    Paths,
    Run,
    Settings,
    Subject,
    aten,
)

from ._capture.paths import explore
from ._capture.repeats import results_of_a_rehearsal
from ._report import Fix, Report
from ._torchscript.hooks import TorchScriptHooks
from ._verify import exports
from ._verify.result import Verification

if TYPE_CHECKING:
    import onnx
    import onnx_ir as ir

OnVerified = Callable[[str, Verification], None]  # takes the name of the file first
_OLDEST = (1, 13)
_FIRST_DYNAMO = (2, 6)
_NEWEST = (2, 16)


@dataclass(eq=False)
class _Layer:
    settings: Settings | None
    report: Report | None = None
    verifies: bool = False
    on_verified: OnVerified | None = None  # in place of raising


# The process's own state, then one layer for each open `installed()` block. The last one is in force.
_layers = [_Layer(None)]
_lock = threading.RLock()
_patches: Patches | None = None


def install(
    *,
    seed: int | None = None,
    target: str = "portable",
    noise: str = "runtime",
    strict: bool = True,
    verify: bool = False,
) -> None:
    """Fix every later `torch.onnx.export` in this process, on both exporters.

    Args:
        seed: Write a distinct seed on each random node, so that every fresh ONNX Runtime session
            repeats the same sequence of results. The stream is not PyTorch's.
        target: "portable" keeps PyTorch's graph wherever that is right. "cpu" picks the standard
            ONNX graph that is fastest on ONNX Runtime's CPU provider. "tensorrt" and "openvino" pick
            graphs that those runtimes get right, warn of what they cannot run, and refuse what they get wrong.
        noise: Where a file's random numbers come from. "runtime" uses the runtime's generator. "seed"
            computes them from a new input, `noise_seed`. "inputs" takes them as new inputs, `noise_0`,
            `noise_1`, ... For these two, `symbolics.replay` gives PyTorch the same noise.
        strict: False is for those who know their inputs. The file then has no guards, and where PyTorch alone
            would write a file that we refuse, it is written with a warning. Either may give wrong results.
        verify: Check each file against its model, on the example and on resized inputs, as `symbolics.verify` does.
            If it fails, the export raises an AssertionError that holds the result. Needs onnxruntime.

    Calling it again only replaces these settings.
    """
    _set(Settings(seed, target, noise, strict), verify)


def uninstall() -> None:
    """Undo `install`. The user's own symbolics stay. Does nothing if nothing is installed."""
    _set(None, verifies=False)


def installed(
    *,
    seed: int | None = None,
    target: str = "portable",
    noise: str = "runtime",
    strict: bool = True,
    verify: bool = False,
) -> contextlib._GeneratorContextManager[Report]:
    """Install for a `with` block or a decorated function, then restore the earlier state.

    The arguments are those of `install`. The block receives a `Report` of the fixes applied in it.
    """
    return block(Settings(seed, target, noise, strict), verify)


@contextlib.contextmanager
def block(settings: Settings, verifies: bool = False, on_verified: OnVerified | None = None) -> Iterator[Report]:
    """`on_verified` hears of every export inside, even under other settings."""
    report = Report()
    layer = _Layer(settings, report, verifies, on_verified)
    try:
        with _lock:
            _layers.append(layer)
            _match_hooks_to_layers()
        yield report
    finally:
        with _lock:
            _layers.remove(layer)
            _match_hooks_to_layers()


def _set(settings: Settings | None, verifies: bool) -> None:
    with _lock:
        _layers[-1].settings = settings
        _layers[-1].verifies = verifies
        _match_hooks_to_layers()


def _match_hooks_to_layers() -> None:
    global _patches
    wanted = _layers[-1].settings is not None
    if wanted and _patches is None:
        _patches = _hook()
    elif not wanted and _patches is not None:
        _patches.undo()
        _patches = None


def _hook() -> Patches:
    """Hook the exporters that this torch has. A failure leaves none hooked."""
    if aten.torch_version() < _OLDEST:
        raise RuntimeError(f"symbolics needs torch 1.13.1 or later, and this is {torch.__version__}")
    if aten.torch_version() > _NEWEST:
        message = f"symbolics is tested up to torch 2.16, not {torch.__version__}. Check files with symbolics.verify."
        warnings.warn(message, ExportWarning, stacklevel=2)
    patches = Patches()
    try:
        with patches.optional("the TorchScript exporter"):
            TorchScriptHooks(_Host()).apply(patches)
        if aten.torch_version() >= _FIRST_DYNAMO:
            DynamoHooks(_Host()).apply(patches)
    except BaseException:
        patches.undo()
        raise
    return patches


class _Host:
    """Connects the exporters' hooks to the layers in force."""

    def settings(self) -> Settings:
        return _layers[-1].settings or Settings()

    def on_fix(self, operator: str, reason: str, where: str) -> None:
        logging.getLogger("symbolics").info("fixed %s%s: %s", operator, where and f" in {where}", reason)
        with _lock:
            for layer in _layers:
                if layer.report is not None:
                    layer.report.add(Fix(operator, reason, where))

    def on_failure(self) -> None:
        with _lock:
            for layer in _layers:
                if layer.report is not None:
                    layer.report._has_a_failure = True

    def on_export(self, exported: Exported) -> None:
        """After a successful export: verify its file, if that was asked for."""
        with _lock:
            layers = list(_layers)
        listeners = [layer.on_verified for layer in layers if layer.on_verified is not None]
        if not layers[-1].verifies and not listeners:
            return
        name = exports.name_of(exported)
        result = exports.verify_an_export(exported)
        for listener in listeners:
            listener(name, result)
        if not layers[-1].verifies:
            return
        for layer in layers:
            if layer.report is not None:
                layer.report.verifications.append(result)
        if not result.ok:
            raise AssertionError(f"symbolics has verified {name}.\n{result}")
        print(f"symbolics: verified {name}", *result.remarks, sep="\n", file=sys.stderr)

    def explore(self, subject: Subject, capture: Callable[[Run], Captured], export: Export) -> Paths[Captured]:
        return explore(subject, capture, export, self)

    def rehearse(self, model: torch.nn.Module, export: Export, call: Callable[[], object]) -> list[torch.Tensor] | None:
        return results_of_a_rehearsal(model, export.generators, call)

    def finish(self, model: ir.Model | onnx.ModelProto, export: Export) -> onnx.ModelProto | None:
        from ._finish import finish  # onnx is slow to import

        return finish(model, export)
