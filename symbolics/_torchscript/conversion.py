"""The state of one graph's conversion to ONNX."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from onnxscript_ops._export import Export

from .._report import Fix
from . import facts, locations
from .facts import Knowledge


@dataclass
class Conversion:
    export: Export
    on_fix: Callable[[Fix], None]
    has_dynamic_axes: bool = True
    is_traced: bool = False
    known: Knowledge = field(default_factory=Knowledge)
    fixes: list[Fix] = field(default_factory=list)
    node: Any = None  # the aten node being converted
    lowering: bool = False  # whether new nodes are ours or stock's
    retyped_lists: set[Any] = field(default_factory=set)

    def is_int_list(self, original: Any) -> bool:
        return facts.is_int_list(original.type()) or original in self.retyped_lists

    def record(self, node: Any, reason: str) -> None:
        self.fixes.append(Fix(node.kind(), reason, locations.of_node(node)))

    def record_once(self, node: Any, reason: str) -> None:
        if self.export.claim((node, reason)):
            self.record(node, reason)

    def finish(self) -> None:
        for fix in self.fixes:
            self.on_fix(fix)
