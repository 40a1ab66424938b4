"""A tensor of one element where an operator takes a Python `int`, as in `x[:, : lengths.max()]`.

The exporter drops the conversion. That is right for an int64 of rank 0, but ONNX takes no int32 for a size, and an
index of rank 1 adds an axis.
"""

from __future__ import annotations

import torch

from . import facts, snippets

_NARROW = torch.uint8, torch.int8, torch.int16, torch.int32
# Stock's graphs for these are right as they are.
_TAKE_INT32 = {f"aten::{name}" for name in "select expand topk split_with_sizes one_hot".split()}
_TAKE_A_VECTOR = {f"aten::{name}" for name in "slice view reshape repeat topk zeros ones full new_zeros".split()}
_WIDEN = """
graph(%x : Tensor):
  %long : int = prim::Constant[value=4]()
  %no : bool = prim::Constant[value=0]()
  %none : NoneType = prim::Constant()
  %wide : Tensor = aten::to(%x, %long, %no, %no, %none)
  return (%wide)
"""
_DROP_AXES = """
graph(%x : Tensor):
  %no_sizes : int[] = prim::ListConstruct()
  %lone : Tensor = aten::reshape(%x, %no_sizes)
  return (%lone)
"""


def convert(graph: torch.Graph) -> None:
    conversions = [node for node in facts.all_nodes(graph) if node.kind() in ("aten::Int", "aten::ScalarImplicit")]
    for node in conversions:
        if _needs_int64(node):
            wide_type = node.inputsAt(0).type().with_dtype(torch.int64)
            _change_input(graph, node, _WIDEN, wide_type)
        if _needs_rank_zero(node):
            lone_type = node.inputsAt(0).type().with_sizes([])
            _change_input(graph, node, _DROP_AXES, lone_type)


def _change_input(graph: torch.Graph, node: torch.Node, snippet: str, new_type: torch.JitType) -> None:
    changed = snippets.insert(graph, snippet, node, node.inputsAt(0))
    node.replaceInput(0, changed.setType(new_type))


def _needs_int64(node: torch.Node) -> bool:
    dtype = facts.read(node.inputsAt(0)).dtype
    if dtype not in _NARROW:
        return False
    takers = _takers_of(node.output())
    if node.kind() == "aten::ScalarImplicit":  # which the other operators cast to their tensor's dtype
        return "aten::arange" in takers
    return dtype != torch.int32 or not takers <= _TAKE_INT32


def _needs_rank_zero(node: torch.Node) -> bool:
    shape = facts.shape_of(node.inputsAt(0))
    if not shape or node.kind() != "aten::Int":
        return False
    return len(shape) > 1 or not _takers_of(node.output()) <= _TAKE_A_VECTOR


def _takers_of(number: torch.Value) -> set[str]:
    """The operators that take it, alone or in a list."""
    takers = set()
    for use in number.uses():
        if use.user.kind() == "prim::ListConstruct":
            takers |= _takers_of(use.user.output())
        else:
            takers.add(use.user.kind())
    return takers
