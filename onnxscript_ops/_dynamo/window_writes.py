"""Refusing the in-place writes that go wrong between `unfold` windows and their tensor.

    y.unfold(0, 2, 2).add_(1)
    return y

PyTorch rebuilds `y` by adding its windows into zeros of the example's size. That is right only if the size is static
and each element lies in exactly one window. And windows of a dynamic size become our copy, which shares nothing.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable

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
    positions = {node: position for position, node in enumerate(nodes)}
    reads = _Reads(nodes)
    for position, node in enumerate(nodes):
        for written in programs.written_by(node):
            made_before = [each for each in windows if positions[each] < position]
            cause = _why_lost(written, made_before, functools.partial(reads.after, position))
            if cause:
                place = f"{programs.name_of(node)} in {programs.where(node)}"
                export.refuse_if_strict(f"{place} cannot be exported: {cause}. {_WAY_OUT}")


class _Reads:
    """When each tensor is last read, by the node that owns its memory."""

    def __init__(self, nodes: list[Node]) -> None:
        self._last: dict[Node, dict[Node, int]] = defaultdict(dict)
        for position, node in enumerate(nodes):
            for each in node.all_input_nodes:
                self._last[_views_of(each)[-1]][each] = position

    def after(self, position: int, owner: Node) -> list[Node]:
        """The views of `owner`, and itself, that are read later."""
        return [each for each, last in self._last[owner].items() if last > position]


def _why_lost(written: Node, windows: list[Node], read_later: Callable[[Node], list[Node]]) -> str:
    """Why a write would not reach something that is read later, or nothing."""
    views = _views_of(written)
    for each in windows:
        whole = each.all_input_nodes[0]
        root = _views_of(whole)[-1]
        if programs.name_of(each) == "symbolics::unfold":
            is_lost = (views[-1] is each and read_later(root)) or (views[-1] is root and read_later(each))
            if is_lost:
                return (
                    "windows of a dynamic size become a copy, so this write would not reach both them and their tensor"
                )
        elif each in views and read_later(root):
            if any(map(aten.is_symbolic, whole.meta["val"].shape)):
                return "it writes to windows of a tensor with a dynamic size, which would keep the example's"
            is_whole_read = any(each not in _views_of(read) for read in read_later(root))
            if is_whole_read and not _holds_each_element_once(each):
                return "it writes to windows that overlap or leave elements out, and the exporter would change those"
    return ""


def _views_of(node: Node) -> list[Node]:
    """The node, the one that it is a view of, and so on to the one that owns the memory."""
    views = [node]
    while viewed := programs.viewed_by(views[-1]):
        views.append(viewed)
    return views


def _holds_each_element_once(windows: Node) -> bool:
    given = aten.named_arguments(windows.target, windows.args, windows.kwargs)
    whole = given["self"].meta["val"]
    if whole.dim() == 0:
        return True
    length = whole.shape[given["dimension"]]
    return given["size"] == length or (given["size"] == given["step"] and length % given["size"] == 0)
