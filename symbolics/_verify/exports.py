"""`python -m symbolics --verify`: checking each file as a script exports it."""

from __future__ import annotations

import contextlib
import inspect
import io
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from onnxscript_ops._interface import Hook, Patches

from . import verify
from .result import Verification

_EXPORT = Hook(lambda: torch.onnx, "export", "model ...", "--verify sees no export")


class ExportChecker:
    def __init__(self) -> None:
        self.results: list[Verification] = []

    def apply(self, patches: Patches) -> None:
        patches.hook(_EXPORT, self._export)

    def _export(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        program = original(*args, **kwargs)
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        destination = given.get("f")
        try:
            result = _verify(given, program, destination)
        except Exception as error:
            result = Verification(error=f"the file could not be checked: {type(error).__name__}: {error}")
        self.results.append(result)
        name = os.fspath(destination) if isinstance(destination, (str, os.PathLike)) else f"export {len(self.results)}"
        print(f"symbolics: verifying {name}\n{result}", file=sys.stderr)
        return program


def _verify(given: dict[str, Any], program: Any, destination: Any) -> Verification:
    model, args, kwargs = given["model"], given.get("args", ()), given.get("kwargs")
    if hasattr(model, "example_inputs") and hasattr(model, "graph_signature"):  # an ExportedProgram
        args, kwargs = model.example_inputs
    if hasattr(destination, "write") and not isinstance(destination, io.BytesIO):
        destination.flush()
        destination = destination.name
    # The TorchScript exporter, which returns no program, switches the model's mode while it works.
    mode = given.get("training", torch.onnx.TrainingMode.EVAL) if program is None else torch.onnx.TrainingMode.PRESERVE
    with _in_mode(model, mode):
        args = tuple(args) if isinstance(args, tuple) or (isinstance(args, list) and program is not None) else (args,)
        return verify(model, program if destination is None else destination, args, kwargs=kwargs, locate=True)


@contextlib.contextmanager
def _in_mode(model: Any, mode: Any) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        if isinstance(model, torch.nn.Module) and mode != torch.onnx.TrainingMode.PRESERVE:
            for module in model.modules():
                undo.callback(setattr, module, "training", module.training)
            model.train(mode == torch.onnx.TrainingMode.TRAINING)
        yield
