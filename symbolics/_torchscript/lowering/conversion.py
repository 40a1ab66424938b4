"""The state of one graph's conversion to ONNX."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch

from onnxscript_ops._interface import Export, Host, Site, Value, streams

from ..graph import facts, locations
from ..graph.probe import Inputs
from ..private_torch import GraphContext
from ..recovery.example_sizes import ExampleSizes
from ..recovery.knowledge import Knowledge

_USERS_NAMES = {"aten::_index_put_impl": "aten::index_put"}  # of the nodes that we put in the place of theirs


@dataclass
class Conversion:
    export: Export
    host: Host
    inputs: Inputs | None = None  # of a traced graph
    weights: Mapping[str, torch.Tensor] = field(default_factory=dict)  # by the names of the graph's inputs
    example_sizes: ExampleSizes | None = None
    rankless: set[torch.Value] = field(default_factory=set)  # the new values that the exporter could give no rank
    known: Knowledge = field(default_factory=Knowledge)
    fixes: list[tuple[str, str, str]] = field(default_factory=list)
    node: torch.Node | None = None  # the aten node being converted
    context: GraphContext | None = None  # through which the last ONNX node was added
    lowering: bool = False  # whether new nodes are ours or stock's
    retyped_lists: set[torch.Value] = field(default_factory=set)  # of integers, whose type we have made a tensor's
    sites: dict[torch.Node, Site] = field(default_factory=dict)  # of the aten nodes that draw
    template: Value | None = None  # of the draw that a lowering is emitting
    has_own_draw: bool = False

    @classmethod
    def by_itself(cls, host: Host) -> Conversion:
        """For symbolics that are called outside an export."""
        return cls(Export(host.settings()), host)

    @property
    def is_traced(self) -> bool:
        return self.inputs is not None

    @functools.cached_property
    def unfinished(self) -> streams.Unfinished:
        return streams.Unfinished(self.export.settings)

    def is_int_list(self, original: torch.Value) -> bool:
        return facts.is_int_list(original.type()) or original in self.retyped_lists

    def varies(self, raw: torch.Value) -> bool:
        """Whether it is an input or a draw."""
        kind = raw.node().kind()
        if kind == "prim::Param":
            return raw.debugName() not in self.weights
        return kind.startswith("onnx::Random")

    def record(self, node: torch.Node, reason: str) -> None:
        """Note a fix for the report."""
        self.fixes.append((_USERS_NAMES.get(node.kind(), node.kind()), reason, locations.of_node(node)))

    def record_once(self, node: torch.Node, reason: str) -> None:
        if self.export.claim((node, reason)):
            self.record(node, reason)

    def announce(self) -> None:
        for fix in self.fixes:
            self.export.report(self.host, *fix)
