"""Refusing a script that keeps state or seeds itself. Its attributes are not Python's, so copies of it are compared."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Sequence

import torch

from onnxscript_ops._interface import Export, keeping_the_random_state, seeding_refusal, state_refusal

from ..._capture.repeats import are_close, copies_of, like_an_image, unlike_the_example
from .. import private_torch
from ..graph import draw_order, facts, locations


def refuse_state(model: private_torch.Script, args: Sequence[object], export: Export) -> None:
    """Refuse a script that seeds its own draws, or whose result depends on its earlier calls."""
    graphs = private_torch.graphs_of(model)
    nodes = [node for graph in graphs for node in facts.all_nodes(graph)]
    for node in nodes:
        if node.kind() == "aten::manual_seed" and any(map(draw_order.is_drawing, nodes)):
            export.refuse_if_strict(seeding_refusal(locations.of_node(node)))
    writes = (node for node in nodes if _attribute_written_by(node))
    # torch's own layers keep statistics that their results do not depend on.
    write = next((node for node in writes if ":" in _place_of(node)), None)
    if write is not None and _differs_once_used(model, args):
        export.refuse_if_strict(state_refusal(f"`{_attribute_written_by(write)}`", _place_of(write)))


def _place_of(write: torch.Node) -> str:
    """An assignment has none, but its value may."""
    return locations.of_node(write) or locations.of_node(write.inputsAt(write.inputsSize() - 1).node())


def _differs_once_used(model: torch.nn.Module, args: Sequence[object]) -> bool:
    """Whether a copy that has been called before gives other results than a fresh one."""

    def results(own: torch.nn.Module, refill: Callable[[torch.Tensor], torch.Tensor]) -> list[torch.Tensor]:
        with torch.no_grad(), keeping_the_random_state():
            return copies_of(own(*(refill(each) if isinstance(each, torch.Tensor) else each for each in args)))

    # An example of zeros would hide the state, but the script may reject other values.
    for refill, other in ((like_an_image, unlike_the_example), (torch.clone, torch.clone)):
        with contextlib.suppress(Exception):
            first = results(copy.deepcopy(model), refill)
            used = copy.deepcopy(model)
            results(used, other)
            return not are_close(first, results(used, refill))
    return False


def _attribute_written_by(node: torch.Node) -> str:
    """The name of the module's attribute that a node sets or writes into, or nothing."""
    if node.kind() == "prim::SetAttr":
        return node.s("name")
    if not node.kind().startswith("aten::"):
        return ""
    for position in private_torch.written_positions(node):
        source = node.inputsAt(position).node()
        while source.kind().startswith("aten::") and private_torch.returns_a_view(source):
            source = source.inputsAt(0).node()
        if source.kind() == "prim::GetAttr":
            return source.s("name")
    return ""
