"""What is known of a graph while the tracer is still adding to it. Nothing is worked out before it is asked for."""

from __future__ import annotations

import functools
import hashlib
import itertools
from collections.abc import Hashable

import torch

from onnxscript_ops._interface import DATA, Lineage, describe_tensor

from .. import private_torch
from ..graph import facts, loop_markers
from ..graph.probe import Inputs, Probe
from ..graph.shape_run import Step

_OPAQUE = ("prim::Call", "prim::PythonOp", "prim::fork")  # which may draw, for all we know
_SCOPES = ("prim::TracedModuleForward", "prim::TracedFork")
_GIVE_NUMBERS = ("aten::size", "aten::Int")  # so common that it pays not to look at their schemas
_PASS_ON_VIEWS = ("prim::ListUnpack", "prim::TupleUnpack")


class OpenTrace:
    def __init__(self, graph: torch.Graph, inputs: Inputs) -> None:
        self.graph = graph
        self._inputs = inputs
        self._last_probed: torch.Node | None = None
        self._recorded = 0
        self._draw_numbers = itertools.count()

    @property
    def probe(self) -> Probe:
        """The probe, extended by the nodes that have been traced since it was last asked for."""
        nodes = self.nodes_after(self._last_probed)
        if nodes:
            self._last_probed = nodes[-1]
            self._probe.extend(self._with_late_conversions(nodes))
        return self._probe

    def nodes_after(self, last_seen: torch.Node | None) -> list[torch.Node]:
        newest_first = []
        node = _node_before(self.graph.return_node())
        while node is not None and node is not last_seen:
            newest_first.append(node)
            node = _node_before(node)
        return newest_first[::-1]

    def _with_late_conversions(self, nodes: list[torch.Node]) -> list[torch.Node]:
        """The tracer puts the `Int` of a size straight after that size, among the nodes that we have seen."""
        takers = (node for node in nodes if node.kind() != "prim::Constant")
        makers = (value.node() for node in takers for value in facts.inputs_of(node))
        unseen = dict.fromkeys(maker for maker in makers if maker not in self._probe.steps)
        new = set(nodes)
        return [*(maker for maker in unseen if maker not in new and maker.kind() != "prim::Param"), *nodes]

    @property
    def lineage(self) -> Lineage:
        """Beside `DATA`, its sources are the sizes that are read from tensors which may have a dynamic axis."""
        steps = self.probe.steps
        for step in itertools.islice(steps.values(), self._recorded, None):
            self._record(step)
        self._recorded = len(steps)
        return self._lineage

    def steps_since(self, position: int) -> list[Step]:
        return list(itertools.islice(self.probe.steps.values(), position, None))

    def sources(self, tensor: torch.Tensor) -> frozenset[Hashable]:
        value = private_torch.traced_value(tensor)
        if value is None:
            return frozenset()
        return self.lineage.sources(value)

    @functools.cached_property
    def _probe(self) -> Probe:
        return Probe(self.graph, self._inputs, nodes=[])

    @functools.cached_property
    def _lineage(self) -> Lineage:
        lineage = Lineage()
        for position, value in enumerate(self.graph.inputs()):
            sources = [DATA] if position in self._inputs.fed else []
            lineage.record(f"input {position}".__str__, [], [value], sources=sources)
        return lineage

    def _record(self, step: Step) -> None:
        """Tell the lineage what a node reads, views and writes."""
        node = step.node
        kind = step.kind
        inputs = step.inputs
        outputs = step.outputs
        if kind == "prim::Constant":  # most nodes are
            self._lineage.record_constant(functools.partial(_described, node, None), outputs[0])
            return
        draws = kind.startswith(_OPAQUE) or step.draws
        draw_number = next(self._draw_numbers) if draws else None
        describe = functools.partial(_described, node, draw_number)
        sources: list[Hashable] = [DATA] if draws or kind == loop_markers.KIND else []
        shapes_only = []
        if kind in facts.READS_NO_ELEMENTS or kind.endswith("_like") or kind.startswith("aten::new_"):
            shapes_only = inputs[:1]
            if inputs[0] in self._probe.from_sizes and not kind.startswith(("aten::new_", "prim::")):
                if kind in facts.READS_NO_ELEMENTS:
                    sources.append(outputs[0])
                else:
                    sources.append(DATA)
        is_on_tensors = kind.startswith("aten::") and kind not in _GIVE_NUMBERS
        if is_on_tensors:
            written = [inputs[position] for position in private_torch.written_positions(node)]
        else:
            written = []
        is_view = kind in _PASS_ON_VIEWS or (is_on_tensors and private_torch.returns_a_view(node))
        viewed = inputs[0] if is_view else next(iter(written), None)
        self._lineage.record(
            describe, inputs, outputs, sources=sources, shapes_only=shapes_only, viewed=viewed, written=written
        )


def _node_before(node: torch.Node) -> torch.Node | None:
    """In program order. An open trace has the nodes of each module's call in a block."""
    while node is not None:
        node = node.prev()
        kind = node.kind()
        if kind == "prim::Param":
            node = node.owningBlock().owningNode()
        elif kind in _SCOPES:
            node = facts.body_of(node).returnNode()
        else:
            return node
    return None


def _described(node: torch.Node, draw_number: int | None) -> str:
    """Text that is equal for two nodes only if they compute the same from the same inputs."""
    if node.kind() == "prim::Constant" and facts.is_tensor(node.output()):
        with private_torch.not_tracing():
            return describe_tensor(node.t("value"))
    if node.kind() == "prim::Constant":
        return f"{node.output().type()} {node.output().toIValue()!r}"
    if node.kind().startswith("aten::") or not (node.hasAttributes() or draw_number is not None):
        return f"{node.kind()} {draw_number}"
    has_a_copy = node.kind() == "prim::PythonOp" and node.hasAttribute("Subgraph")
    if has_a_copy and not private_torch.has_its_own_symbolic(node):
        return f"{_described_graph(node.g('Subgraph'))} {draw_number}"
    return f"{node} {draw_number}"


def _described_graph(graph: torch.Graph) -> str:
    """What an autograd.Function has computed, which the exporter puts in its place."""
    described = {value: f"input {position}" for position, value in enumerate(graph.inputs())}
    for node in facts.all_nodes(graph):
        parts = [_described(node, None), *(described.get(value, "") for value in facts.inputs_of(node))]
        digest = hashlib.sha256(repr(parts).encode()).hexdigest()
        described.update({value: f"{digest} {place}" for place, value in enumerate(facts.outputs_of(node))})
    return repr([described.get(value) for value in graph.outputs()])
