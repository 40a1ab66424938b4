"""Checking a file as it is exported, for `verify=True` and `--verify`."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Iterator

import torch

from onnxscript_ops._interface import Exported, first_line

from . import verify_with
from .options import Options
from .result import Verification
from .values import Tolerance

_RUNS = 1000


def verify_an_export(exported: Exported) -> Verification:
    """On the example and on resized inputs."""
    model = exported.model
    args = exported.args
    kwargs = exported.kwargs
    if hasattr(model, "example_inputs") and hasattr(model, "graph_signature"):  # an ExportedProgram
        args, kwargs = model.example_inputs
    file = exported.file
    if isinstance(file, io.IOBase) and not isinstance(file, io.BytesIO):
        file.flush()
        file = getattr(file, "name", file)
    if kwargs:
        args = (*args, {})  # or a dict at the end would be taken for keywords
    options = Options(
        Tolerance(), _RUNS, locate=True, resize=True, input_names=exported.input_names, axes=exported.axes
    )
    try:
        with _in_mode(model, exported.training):
            return verify_with(model, file, [args], kwargs, "CPUExecutionProvider", options)  # type: ignore[arg-type]
    except (OSError, TypeError, ValueError) as error:
        return Verification(error=f"the file could not be checked: {first_line(error)}")


def name_of(exported: Exported) -> str:
    if not isinstance(exported.file, (str, os.PathLike)):
        return "the exported file"
    return os.fspath(exported.file)


@contextlib.contextmanager
def _in_mode(model: object, training: bool | None) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        if isinstance(model, torch.nn.Module) and training is not None:
            for module in model.modules():
                undo.callback(setattr, module, "training", module.training)
            model.train(training)
        yield
