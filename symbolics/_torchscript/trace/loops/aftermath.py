"""Checking, once the model has returned, that it has used a traced loop only through its markers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import cast

import torch

from onnxscript_ops._interface import CannotRoll, labels, obstacles

from ...graph import facts, loop_markers
from ..open_trace import OpenTrace
from .body import written_memory
from .loop import Loop

_SPARE = (labels.SPARE, labels.SPARE_INDEX)


def check(loop: Loop, trace: OpenTrace, needed: Collection[torch.Value]) -> set[torch.Value]:
    """`needed` are the values that the file will have. Returns those that belong to a single round."""
    markers = _markers_of(loop, trace)
    ends = set(_with_role(markers, labels.LEAVE, labels.FIRST, labels.STACK))
    of_the_body = _following(_with_role(markers, labels.INDEX, labels.ENTER), ends.__contains__)
    of_spare_rounds = _following(_with_role(markers, *_SPARE))
    later_steps = trace.steps_since(loop.steps[-1].position + 1)
    for nodes, obstacle in ((of_the_body, obstacles.ESCAPES), (of_spare_rounds, obstacles.HANGS_ON_THE_ROUNDS)):
        is_written_somewhere = written_memory(trace, [step for step in later_steps if step.node in nodes])
        if is_written_somewhere or not _outputs_of(nodes).isdisjoint(needed):
            raise CannotRoll(loop.where, obstacle)

    used = _used_results(loop, trace, needed)
    if not written_memory(trace, loop.steps) <= _outputs_of(step.node for step in loop.steps):
        raise CannotRoll(loop.where, obstacles.SHARED_MEMORY)
    if not _shared_memory(loop, trace, used).isdisjoint(written_memory(trace, later_steps)):
        raise CannotRoll(loop.where, obstacles.WRITTEN_LATER)
    return _outputs_of(of_the_body | of_spare_rounds)


def is_used(loop: Loop, trace: OpenTrace, needed: Collection[torch.Value]) -> bool:
    return bool(_used_results(loop, trace, needed))


def remove_spare_rounds(graph: torch.Graph) -> None:
    """The exporter would keep a call of an autograd.Function in them, whose results nothing reads."""
    nodes = _following(_with_role(facts.nodes_of_kind(graph, loop_markers.KIND), *_SPARE))
    for node in nodes:
        node.removeAllInputs()  # type: ignore[call-arg]
    for node in nodes:
        node.destroy()


def _shared_memory(loop: Loop, trace: OpenTrace, used: Collection[torch.Value]) -> set[Hashable]:
    """In the file, each result of the loop is a tensor of its own. In the model it may be a view of another."""
    owner = trace.lineage.owner
    results = {value: marker for value, marker in loop.results.items() if marker in used}
    fresh = _outputs_of(step.node for step in loop.steps if step.kind != loop_markers.KIND)
    holders = Counter(map(owner, (*results, *loop.listed)))
    shared: set[Hashable] = set(map(owner, loop.listed))
    for value, marker in results.items():
        memory = cast(torch.Value, owner(value))
        if memory not in fresh or holders[memory] > 1:
            shared |= {marker, memory}
        if loop_markers.role_of(memory.node()) == labels.ENTER:  # in the second round, that is the first's tensor
            shared.add(owner(memory.node().inputsAt(0)))
    return shared


def _markers_of(loop: Loop, trace: OpenTrace) -> list[torch.Node]:
    markers = facts.nodes_of_kind(trace.graph, loop_markers.KIND)
    return [node for node in markers if loop_markers.loop_of(node) == loop.number]


def _used_results(loop: Loop, trace: OpenTrace, needed: Collection[torch.Value]) -> set[torch.Value]:
    results = _outputs_of(_with_role(_markers_of(loop, trace), labels.LEAVE, labels.STACK))
    return {value for value in results if value in needed or _is_read(value)}


def _is_read(value: torch.Value) -> bool:
    """Otherwise than to keep a marker in the graph."""
    return any(use.user.kind() != loop_markers.KIND or use.offset == 0 for use in value.uses())


def _with_role(markers: Iterable[torch.Node], *roles: str) -> list[torch.Node]:
    return [node for node in markers if loop_markers.role_of(node) in roles]


def _outputs_of(nodes: Iterable[torch.Node]) -> set[torch.Value]:
    return {value for node in nodes for value in facts.outputs_of(node)}


def _following(
    starts: Collection[torch.Node], is_an_end: Callable[[torch.Node], bool] = lambda node: False
) -> set[torch.Node]:
    """Those nodes, and all that hang on them short of an end."""
    found = set(starts)
    pending = list(starts)
    while pending:
        users = {use.user for value in facts.outputs_of(pending.pop()) for use in value.uses()}
        new = [node for node in users - found if not is_an_end(node)]
        found.update(new)
        pending += new
    return found
