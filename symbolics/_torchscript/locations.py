"""Where in the user's code a TorchScript node comes from."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

from onnxscript_ops._interface import describe

from .facts import all_nodes, outputs_of

# A traced node's stack and a scripted node's source range, each with the innermost frame first.
_FRAMES = re.compile(r'^(.+?)\((\d+)\): |File "(.+?)", line (\d+)', re.MULTILINE)


def of_node(node: Any) -> str:
    frames = [(found[0] or found[2], found[1] or found[3]) for found in _FRAMES.findall(node.sourceRange())]
    names = (scope.rpartition("::")[2] for scope in node.scopeName().split("/"))
    return describe(".".join(filter(None, names)), frames)


def finder(graph: Any) -> Callable[[str], str]:
    """From the name of a value in the file to its place. The exporter names the values last of all."""
    makers = functools.cache(lambda: {raw.debugName(): node for node in all_nodes(graph) for raw in outputs_of(node)})
    return lambda name: of_node(makers()[name]) if name in makers() else ""
