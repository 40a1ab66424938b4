"""Where in the user's code a TorchScript node comes from."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable

import torch

from onnxscript_ops._interface import describe

from .facts import all_nodes, outputs_of

# A traced node's stack and a scripted node's source range, each with the innermost frame first.
_FRAMES = re.compile(r'^(.+?)\((\d+)\): |File "(.+?)", line (\d+)', re.MULTILINE)


def source_of(node: torch.Node) -> str:
    """The stack or the source lines that a node comes from, as torch prints them."""
    return str(node.sourceRange())


def of_node(node: torch.Node) -> str:
    """Its module, and the user's innermost line."""
    frames = [(found[0] or found[2], found[1] or found[3]) for found in _FRAMES.findall(source_of(node))]
    names = (scope.rpartition("::")[2] for scope in node.scopeName().split("/"))
    return describe(".".join(filter(None, names)), frames)


def finder(graph: torch.Graph) -> Callable[[str], str]:
    """From the name of a value in the file to its place. The exporter names the values last of all."""

    @functools.cache
    def makers() -> dict[str, torch.Node]:
        return {value.debugName(): node for node in all_nodes(graph) for value in outputs_of(node)}

    def place_of(name: str) -> str:
        if name not in makers():
            return ""
        return of_node(makers()[name])

    return place_of
