"""Refusing the in-place writes that go wrong between `unfold` windows and their tensor.

    y.unfold(0, 2, 2).add_(1)
    return y

PyTorch rebuilds `y` by adding its windows into zeros of the example's size. That is right only if the size is static
and each element lies in exactly one window. And windows of a dynamic size become our copy, which shares nothing.
"""

from __future__ import annotations

import torch
from torch.fx import Node

from .._core import aten
from .._core.export import Export
from . import programs

_WAY_OUT = "Write to a clone, or use dynamo=False."


def refuse_lost_writes(program: torch.export.ExportedProgram, export: Export) -> None:
    nodes = [call.node for call in programs.calls(program.graph_module)]
    nodes.append(next(node for node in reversed(program.graph.nodes) if node.op == "output"))
    windows = [node for node in nodes if programs.name_of(node) in ("aten::unfold", "symbolics::unfold")]
    if not windows:
        return
    for position, node in enumerate(nodes):
        for written in programs.written_by(node):
            read_later = [each for later in nodes[position + 1 :] for each in later.all_input_nodes]
            made_before = [each for each in windows if nodes.index(each) < position]
            cause = _why_lost(written, made_before, read_later)
            if cause:
                place = f"{programs.name_of(node)} in {programs.where(node)}"
                export.refuse_if_strict(f"{place} cannot be exported: {cause}. {_WAY_OUT}")


def _why_lost(written: Node, windows: list[Node], read_later: list[Node]) -> str:
    """Why a write would not reach something that is read later, or nothing."""
    views = _views_of(written)
    later_views = [_views_of(each) for each in read_later]
    later_roots = {own[-1] for own in later_views}
    for each in windows:
        whole = each.all_input_nodes[0]
        root = _views_of(whole)[-1]
        if programs.name_of(each) == "symbolics::unfold":
            is_lost = (views[-1] is each and root in later_roots) or (views[-1] is root and each in later_roots)
            if is_lost:
                return (
                    "windows of a dynamic size become a copy, so this write would not reach both them and their tensor"
                )
        elif each in views and root in later_roots:
            if any(map(aten.is_symbolic, whole.meta["val"].shape)):
                return "it writes to windows of a tensor with a dynamic size, which would keep the example's"
            is_whole_read = any(own[-1] is root and each not in own for own in later_views)
            if is_whole_read and not _holds_each_element_once(each):
                return "it writes to windows that overlap or leave elements out, and the exporter would change those"
    return ""


def _views_of(node: Node) -> list[Node]:
    """The node, the one that it is a view of, and so on to the one that owns the memory."""
    views = [node]
    while node.op == "call_function" and node.args and isinstance(node.args[0], Node) and _may_be_a_view(node):
        node = node.args[0]
        views.append(node)
    return views


def _may_be_a_view(node: Node) -> bool:
    if not programs.is_operator(node):  # as `getitem` on the pieces of a split
        return True
    returns = aten.schema_of(node.target).returns
    return bool(returns and returns[0].alias_info)


def _holds_each_element_once(windows: Node) -> bool:
    given = aten.named_arguments(windows.target, windows.args, windows.kwargs)
    whole = given["self"].meta["val"]
    if whole.dim() == 0:
        return True
    length = whole.shape[given["dimension"]]
    return given["size"] == length or (given["size"] == given["step"] and length % given["size"] == 0)
