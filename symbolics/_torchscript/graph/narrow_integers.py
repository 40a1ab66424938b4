"""An int32 tensor, or a narrower one, where an operator takes a Python `int`, as in `x[:, : lengths.max()]`.

The exporter drops the conversion, and ONNX takes only int64 for sizes and bounds.
"""

from __future__ import annotations

import torch

from . import facts, snippets

_NARROW = torch.uint8, torch.int8, torch.int16, torch.int32
_TAKE_INT32 = {"aten::select", "aten::expand", "aten::topk", "aten::split_with_sizes", "aten::one_hot"}  # in stock
_WIDEN = """
graph(%x : Tensor):
  %long : int = prim::Constant[value=4]()
  %no : bool = prim::Constant[value=0]()
  %none : NoneType = prim::Constant()
  %wide : Tensor = aten::to(%x, %long, %no, %no, %none)
  return (%wide)
"""


def widen(graph: torch.Graph) -> None:
    for node in list(filter(_needs_int64, facts.all_nodes(graph))):
        narrow = node.inputsAt(0)
        wide = snippets.insert(graph, _WIDEN, node, narrow)
        wide.setType(narrow.type().with_dtype(torch.int64))
        node.replaceInput(0, wide)


def _needs_int64(node: torch.Node) -> bool:
    if node.kind() not in ("aten::Int", "aten::ScalarImplicit"):
        return False
    dtype = facts.read(node.inputsAt(0)).dtype
    if dtype not in _NARROW:
        return False
    takers = _takers_of(node.output())
    if node.kind() == "aten::ScalarImplicit":  # which the other operators cast to their tensor's dtype
        return "aten::arange" in takers
    return dtype != torch.int32 or not takers <= _TAKE_INT32


def _takers_of(number: torch.Value) -> set[str]:
    """The operators that take it, alone or in a list."""
    takers = set()
    for use in number.uses():
        if use.user.kind() == "prim::ListConstruct":
            takers |= _takers_of(use.user.output())
        else:
            takers.add(use.user.kind())
    return takers
