"""ONNX lowerings for PyTorch operators, and the dynamo exporter's translation table."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

__all__ = ["translation_table"]


def translation_table(*, seed: int | None = None, target: str = "portable") -> dict[Any, Callable[..., Any]]:
    """Return the fixes as a dict for `torch.onnx.export(..., custom_translation_table=...)`.

    It works with nothing installed, and can serve many exports. `seed` and `target` are as in
    `symbolics.install`. To let your own entries win, pass `{**translation_table(), **yours}`.
    """
    from . import _capture, _private_torch
    from ._export import Settings, UnsupportedError

    settings = Settings(seed, target)
    if _private_torch.torch_version() < (2, 6):
        raise UnsupportedError(
            "translation tables need the dynamo exporter of torch 2.6 or later. "
            "On this torch, call symbolics.install() and use the TorchScript exporter."
        )
    from ._dynamo import Translator

    translator = Translator(settings)
    # Each entry keeps the translator alive, so the repairs last as long as any copy of the table.
    for repairs in (_capture.kernel_repairs, _capture.size_repairs):
        weakref.finalize(translator, repairs.hold()).atexit = False
    return translator.table()
