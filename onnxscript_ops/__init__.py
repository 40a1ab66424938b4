"""ONNX lowerings for PyTorch operators, and the dynamo exporter's translation table."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

__all__ = ["translation_table"]


def translation_table(
    *, seed: int | None = None, target: str = "portable", noise: str = "runtime"
) -> dict[Any, Callable[..., Any]]:
    """Return the fixes as a dict for `torch.onnx.export(..., custom_translation_table=...)`.

    It works with nothing installed, and can serve many exports. `seed` and `target` are as in
    `symbolics.install`. A table never sees the whole file, so it refuses the other `noise` modes.
    To let your own entries win, pass `{**translation_table(), **yours}`.
    """
    from ._core.aten import torch_version
    from ._core.errors import UnsupportedError
    from ._core.settings import Settings

    settings = Settings(seed, target, noise)
    if noise != "runtime":
        raise UnsupportedError(
            f"noise={noise!r} adds inputs to the file, which a translation table cannot do. "
            f"Export inside `with symbolics.installed(noise={noise!r}):` instead."
        )
    if torch_version() < (2, 6):
        raise UnsupportedError(
            "translation tables need the dynamo exporter of torch 2.6 or later. "
            "On this torch, call symbolics.install() and use the TorchScript exporter."
        )
    from ._dynamo.capture import repairs
    from ._dynamo.translator import Translator

    translator = Translator(settings)
    # Each entry keeps the translator alive, so the repairs last as long as any copy of the table.
    for each in (repairs.kernel_repairs, repairs.export_repairs):
        weakref.finalize(translator, each.hold()).atexit = False
    return translator.table()
