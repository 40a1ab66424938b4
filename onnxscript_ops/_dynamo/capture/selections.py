"""Two selections by masks that are computed alike, as in `F.mse_loss(x[y > 0], y[y > 0])`.

torch.export gives each its own unknown count, and the loss would then seem to branch on whether the two are equal.
"""

from __future__ import annotations

import operator
from collections.abc import Hashable
from typing import cast

import torch
from torch.fx import Node

from ..._core import aten
from .. import private_torch, programs
from .open_graph import OpenGraph

_SPREADING = "aten::reshape", "aten::view", "aten::unsqueeze", "aten::expand"


def settled_by_equal_counts(truth: torch.SymBool, graph: OpenGraph) -> bool | None:
    """Its value, if that follows."""
    symbols = private_torch.symbols_in(truth)
    if len(symbols) < 2 or not aten.is_from_the_data(truth):
        return None
    first_counts: dict[Hashable, private_torch.Expression] = {}
    replacements = {}
    for node in graph.nodes():
        counts = symbols.intersection(private_torch.new_symbols_of(node))
        mask = _mask_of(node) if counts else None
        if mask is None:
            continue
        decider = _what_decides_the_count(mask, graph)
        if decider is not None:
            (count,) = counts
            replacements[count] = first_counts.setdefault(decider, count)
    expression = private_torch.expression_of(truth).xreplace(replacements)
    return None if expression.free_symbols else bool(expression)


def _mask_of(node: Node) -> Node | None:
    """Our formula for `masked_select` is a `nonzero`."""
    name = programs.name_of(node)
    if name not in ("aten::nonzero", "aten::index"):
        return None
    indices = node.all_input_nodes if name == "aten::nonzero" else _present(node.args[1])
    is_a_lone_mask = len(indices) == 1 and indices[0].meta["val"].dtype == torch.bool
    return indices[0] if is_a_lone_mask else None


def _present(nodes: object) -> list[Node]:
    return [each for each in aten.as_list(nodes) if each is not None]


def _what_decides_the_count(mask: Node, graph: OpenGraph) -> Hashable | None:
    """Reshaping keeps the count, and broadcasting multiplies it as it does the number of elements.

    None for a mask that is written to, and so may have had other values when it was used.
    """
    element_count = str(mask.meta["val"].numel())
    while not graph.is_written(mask):
        source = _spread_from(mask)
        if source is None:
            return graph.identity(mask), element_count
        mask = source
    return None


def _spread_from(mask: Node) -> Node | None:
    inputs = mask.all_input_nodes
    if programs.name_of(mask) in _SPREADING:
        return inputs[0]
    if mask.target is operator.getitem and programs.name_of(inputs[0]) == "aten::broadcast_tensors":
        return _present(inputs[0].args[0])[cast(int, mask.args[1])]
    return None
