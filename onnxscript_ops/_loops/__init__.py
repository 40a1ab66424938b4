"""Making an ONNX Loop of a Python `for` whose count changes with the input. This is called rolling the loop.

    for t in range(x.size(0)):          h = cell(x[0], h)
        h = cell(x[t], h)               h = Loop(x.size(0) - 1, h) { (t, h) -> cell(x[t + 1], h) }

Python runs the first round as it is, and one more with a symbolic index. That one becomes the body, and the variables
to which it gives new tensors are what the Loop carries. A trial then runs a spare round before the body, with far
longer lists. It must leave Python's other variables as they were, and give the same graph.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from .._core.export import Export
from .labels import Label

if TYPE_CHECKING:
    import onnx_ir as ir


def cut_loops(model: ir.Model, label_of: Callable[[ir.Node], Label | None], export: Export) -> None:
    """In a translated graph. `label_of` tells its markers from its other nodes."""
    from . import cutting  # onnx-ir takes a second to import

    cutting.cut_at_markers(model, label_of, export)
