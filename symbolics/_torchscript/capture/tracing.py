"""Watching a model while it is traced."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from onnxscript_ops._interface import Export, Hook, Host, Patches

from .. import locations, private_torch
from . import draw_order, traced_sizes


@contextlib.contextmanager
def watched(
    model: Any, args: Sequence[Any], names: Sequence[str], dynamic_axes: dict[str, Any], export: Export, host: Host
) -> Iterator[None]:
    def after_forward(*_: Any) -> None:
        if graph := private_torch.graph_being_traced():
            draw_order.count_traced(graph)
            restored, doubtful = traced_sizes.relink(graph)
            for node in restored:
                host.on_fix(node.kind(), "the tracer fixes this size at the example's", locations.of_node(node))
            if dynamic_axes and doubtful:
                export.warn_once(
                    "traced sizes",
                    f"{doubtful[0].kind()} in {locations.of_node(doubtful[0])}: a size reaches the tracer as a plain "
                    "number, so the file keeps the example's. If it should vary, use torch.empty.",
                )

    patches = Patches()
    try:
        if isinstance(model, torch.nn.Module):
            patches.hook(Hook(lambda: torch.Tensor, "new", "...", "sizes of Tensor.new"), traced_sizes.traceable_new)
            patches.on_undo(model.register_forward_hook(after_forward).remove)
        yield
    finally:
        patches.undo()
