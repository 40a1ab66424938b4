"""What is known of a graph while torch.export is still adding to it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection

import torch

from ..._core import aten
from ..._core.lineage import DATA, Lineage, describe_tensor
from .. import private_torch, programs
from ..loops import markers


class OpenGraph:
    """`fed` are the nodes of the model's inputs."""

    def __init__(self, tracer: torch.fx.Tracer, fed: Collection[torch.fx.Node]) -> None:
        self.tracer = tracer
        self._fed = fed
        self.forget()

    def forget(self) -> None:
        """All that has been worked out, as when its nodes have been rewired."""
        self._lineage = Lineage()
        self._recorded = 0
        self._draw_numbers = itertools.count()

    def nodes(self) -> list[torch.fx.Node]:
        return list(self.tracer.graph.nodes)

    @property
    def node_count(self) -> int:
        return len(self.tracer.graph.nodes)

    def erase_a_failed_call(self, nodes_before: int) -> None:
        """torch.export adds its node first, and then finds what it gives."""
        last = programs.last_node(self.tracer.graph)
        if self.node_count > nodes_before and "val" not in last.meta:
            self.tracer.graph.erase_node(last)

    def symbols_in_inner_sizes(self) -> set[private_torch.Expression]:
        """Of the sizes that are read from tensors other than the inputs."""
        reads = [node for node in self.nodes() if programs.name_of(node) == "aten::sym_size"]
        sizes = [node.meta.get("val") for node in reads if node.all_input_nodes[0].op != "placeholder"]
        return {symbol for size in filter(aten.is_symbolic, sizes) for symbol in private_torch.symbols_in(size)}

    def attribute(self, node: torch.fx.Node) -> object:
        return functools.reduce(getattr, str(node.target).split("."), self.tracer.root)

    def varies(self, node: torch.fx.Node) -> bool:
        return bool(self._caught_up().sources(node))

    def counts_behind(self, node: torch.fx.Node) -> set[private_torch.Expression]:
        """The symbols of the numbers and sizes from the data that it is computed with."""
        is_behind = self._caught_up().test_for_ancestors(node)
        return {count for each in filter(is_behind, self.nodes()) for count in private_torch.new_symbols_of(each)}

    def identity(self, node: torch.fx.Node) -> bytes:
        return self._caught_up().identity(node)

    def recipe(self, node: torch.fx.Node) -> tuple[str, ...]:
        return self._caught_up().recipe(node)

    def is_written(self, node: torch.fx.Node) -> bool:
        return self._caught_up().is_written(node)

    def _caught_up(self) -> Lineage:
        if self._recorded < self.node_count:
            for node in self.nodes()[self._recorded :]:
                self._record(node)
            self._recorded = self.node_count
        return self._lineage

    def _record(self, node: torch.fx.Node) -> None:
        """Tell the lineage what a node reads, views and writes."""
        name = programs.name_of(node)
        inputs = node.all_input_nodes
        if name == "aten::contiguous":
            self._lineage.record_alias(node, of=inputs[0])
            return
        draws = programs.may_draw(node)
        is_new_like = name.endswith("_like") or name.startswith("aten::new_")
        templates = inputs[:1] if is_new_like else []
        fake = node.meta.get("val")
        has_dynamic_size = isinstance(fake, torch.Tensor) and any(map(aten.is_symbolic, fake.shape))
        written = programs.written_by(node)
        draw_number = next(self._draw_numbers) if draws else None
        may_vary = node in self._fed or draws or has_dynamic_size or markers.is_marker(node)
        sources = [DATA] if may_vary else []
        self._lineage.record(
            functools.partial(self._described, node, draw_number),
            inputs,
            [node],
            sources=sources,
            shapes_only=templates,
            viewed=next(iter(written), programs.viewed_by(node)),
            written=written,
        )

    def _described(self, node: torch.fx.Node, draw_number: int | None) -> str:
        if node.op == "get_attr":
            return describe_constant(self.attribute(node))
        places = {each: position for position, each in enumerate(node.all_input_nodes)}
        arguments = torch.fx.map_arg((node.args, node.kwargs), lambda each: f"input {places[each]}")
        return f"{node.target} {arguments} {draw_number}"


def describe_constant(constant: object) -> str:
    if isinstance(constant, torch.Tensor) and not private_torch.is_stand_in(constant):
        with aten.eager_mode(), aten.without_function_modes():
            return describe_tensor(constant)
    return f"object {id(constant)}"
