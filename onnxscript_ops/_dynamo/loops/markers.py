"""The operator that marks the ends of a loop's body in torch's flat graph, until the ONNX Loop is cut out of it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import torch
from torch.fx import Node

from ..._loops.labels import Label
from .. import private_torch

if TYPE_CHECKING:
    import onnx_ir as ir

_LABEL = "symbolics_loop"


def mark(
    tensor: torch.Tensor, label: Label, shape: Sequence[int] | None = None, open_axis: int | None = None
) -> torch.Tensor:
    """The result has another `shape`, or an unknown size at `open_axis`."""
    return operator()(tensor, *label, shape, open_axis)


def insert(source: Node, label: Label, like: Node) -> Node:
    """Add a marker at the graph's point of insertion. Its tensor has the shape of `like`."""
    node = source.graph.call_function(operator(), (source, *label, None, None))
    node.meta = {key: value for key, value in like.meta.items() if key != "unbacked_bindings"}
    return node


@functools.cache
def operator() -> Callable[..., torch.Tensor]:
    """It has no kernel, so nothing that follows from a loop passes for known."""
    library = torch.library.Library("symbolics", "FRAGMENT")
    library.define("loop_value(Tensor x, str role, int loop, int slot, SymInt[]? shape, int? open_axis) -> Tensor")
    torch.library.register_fake("symbolics::loop_value", _stand_in, lib=library)
    overload = torch.ops.symbolics.loop_value.default
    vars(overload)["library"] = library  # whose end would be the operator's
    torch.fx.node.has_side_effect(overload)
    return overload


def _stand_in(
    x: torch.Tensor, role: str, loop: int, slot: int, shape: Sequence[int] | None, open_axis: int | None
) -> torch.Tensor:
    shape = list(x.shape if shape is None else shape)
    if open_axis is not None:
        shape[open_axis] = torch.library.get_ctx().new_dynamic_size()  # type: ignore[call-overload]
    return x.new_empty(shape)


def is_marker(node: Node) -> bool:
    return getattr(node.target, "__name__", "") == "loop_value.default"


def make_translatable(program: torch.export.ExportedProgram) -> bool:
    """Turn each marker of a decomposed program into a copy that remembers its label. Returns whether it has any."""
    nodes = [node for node in program.graph.nodes if is_marker(node)]
    for node in nodes:
        node.meta[_LABEL] = Label(*node.args[1:4])
        node.target = torch.ops.aten.clone.default
        node.args = node.args[:1]
    return bool(nodes)


def label_of(translated: ir.Node) -> Label | None:
    """If it has been a marker."""
    node = private_torch.origin_of(translated)
    if node is None:
        return None
    return node.meta.get(_LABEL)
