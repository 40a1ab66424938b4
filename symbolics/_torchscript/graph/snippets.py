"""Putting a few nodes, written as text, into a graph."""

from __future__ import annotations

import functools

import torch

from .. import private_torch

_parsed = functools.cache(private_torch.parse_graph)

STORE = """
graph(%x : Tensor, %new : Tensor):
  %no : bool = prim::Constant[value=0]()
  %stored : Tensor = aten::copy_(%x, %new, %no)
  return (%stored)
"""


def insert(graph: torch.Graph, text: str, before: torch.Node, *inputs: torch.Value) -> torch.Value:
    """Gives the result of the graph in `text`."""
    with graph.insert_point_guard(before):
        return graph.insertGraph(_parsed(text), list(inputs))[0]
