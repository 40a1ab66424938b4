"""Where in the user's code a TorchScript node comes from."""

from __future__ import annotations

import re
from typing import Any

from onnxscript_ops._interface import describe

# A traced node's stack and a scripted node's source range, each with the innermost frame first.
_FRAMES = re.compile(r'^(.+?)\((\d+)\): |File "(.+?)", line (\d+)', re.MULTILINE)


def of_node(node: Any) -> str:
    frames = [(found[0] or found[2], found[1] or found[3]) for found in _FRAMES.findall(node.sourceRange())]
    names = (scope.rpartition("::")[2] for scope in node.scopeName().split("/"))
    return describe(".".join(filter(None, names)), frames)
