"""The nodes of one round in torch's graph, and their rewiring as the body of a loop."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import NamedTuple

import torch
from torch.fx import Node

from ..._core.rolling import CannotRoll
from ..._loops import labels, obstacles
from ..._loops.labels import Label
from .. import private_torch, programs
from . import markers


class Carried(NamedTuple):
    """One variable's tensors. The first two are None where it had none then."""

    after_the_first_round: Node | None
    before: Node | None  # the body
    after: Node


class Start(NamedTuple):
    """The graph just before a round."""

    last_node: Node
    tensors: list[tuple[torch.Tensor, Node]]


class Round:
    """The nodes that have been added to the graph since `start`."""

    def __init__(self, tracer: torch.fx.Tracer, start: Start, where: str) -> None:
        self._tracer = tracer
        self._where = where
        self.nodes = nodes_after(start.last_node)
        self._inside = set(self.nodes)
        self._writes = [node for node in self.nodes if programs.written_by(node)]
        if any(map(programs.may_draw, self.nodes)):
            raise CannotRoll(where, obstacles.DRAWS)
        self._name_writes_by_their_targets()
        self._give_back_earlier_nodes(start)

    def _give_back_earlier_nodes(self, start: Start) -> None:
        """A call that returns its argument, as `h.float()` or dropout may, gives that tensor a new node too."""
        for tensor, earlier in start.tensors:
            node = private_torch.node_of(self._tracer, tensor)
            if node in self._inside and _place(node) == _place(earlier):
                private_torch.track_as(self._tracer, tensor, earlier)

    def _name_writes_by_their_targets(self) -> None:
        """torch gives `x` a new node after `x += 1`, by which it would pass for a new tensor."""
        targets = {}
        for node in self._writes:
            written = programs.written_by(node)
            if len(written) > 1 or torch.Tag.inplace_view in node.target.tags:  # type: ignore[union-attr]
                raise CannotRoll(self._where, f"it changes a tensor in place by {programs.name_of(node)}")
            if _is_a_tensor(node):
                targets[node] = written[0]
                node.replace_all_uses_with(written[0])
        private_torch.redirect(self._tracer, targets)

    def undo_writes(self) -> None:
        """Of a spare round, of which nothing is then left that the results depend on."""
        for node in reversed(self._writes):
            if not node.users:
                node.graph.erase_node(node)

    def leads_to(self, source: Node, target: Node) -> bool:
        """Whether it computes the one from the other."""
        following = {source}
        for node in self.nodes:
            if not following.isdisjoint(node.all_input_nodes):
                following.add(node)
        return target is not source and target in following

    def writes_to(self, node: Node) -> bool:
        return bool(self._written_among([node]))

    def has_made_the_memory_of(self, node: Node) -> bool:
        return node in self._inside and _memory(node) not in map(_memory, self._read_tensors())

    def _read_tensors(self) -> list[Node]:
        """From before the round."""
        read = dict.fromkeys(each for node in self.nodes for each in node.all_input_nodes if each not in self._inside)
        return list(filter(_is_a_tensor, read))

    def make_body(self, loop: int, variables: Iterable[Carried], pieces: Collection[Node], used_slots: int) -> Body:
        """`pieces` are what the rounds add to lists."""
        read_tensors = self._read_tensors()
        written = self._written_among(read_tensors)
        written_memory = set(map(_memory, written))
        if not written_memory.isdisjoint(map(_memory, pieces)):
            raise CannotRoll(self._where, obstacles.SHARED_MEMORY)

        changing = [each for each in dict.fromkeys(variables) if each.before is not each.after]
        body = Body(self.nodes, loop, self._where, read_tensors, pieces, used_slots)
        results: dict[Node, Node] = {}
        for node in read_tensors:
            carried = self._carried_in(node, changing)
            if carried and not written_memory.isdisjoint(map(_memory, (node, carried.after))):
                raise CannotRoll(self._where, obstacles.SHARED_MEMORY)
            if carried and carried.after_the_first_round:
                results[carried.after] = body.carry(carried.after_the_first_round, node, carried.after)
            elif node in written:
                body.write_back(node, body.carry(node, node, node))
        for each in changing:
            is_steady = each.before is not None and _are_of_one_form(each.before, each.after)
            if is_steady and each.after not in results and _memory(each.after) not in written_memory:
                results[each.after] = body.hand_on(each.after)
        if private_torch.has_constants(self._tracer, {*results, *written}):
            raise CannotRoll(self._where, "it counts in a tensor whose value torch.export works out beforehand")
        body.results = results
        return body

    def _written_among(self, read: Collection[Node]) -> list[Node]:
        """The tensors from before the round that it writes to, itself or through a view."""
        memory = {_memory(each) for node in self._writes for each in programs.written_by(node)}
        written = [node for node in read if _memory(node) in memory]
        if len(set(map(_memory, written))) < len(written):
            raise CannotRoll(self._where, obstacles.SHARED_MEMORY)
        return written

    def _carried_in(self, read: Node, changing: Iterable[Carried]) -> Carried | None:
        """The variable through which the round has got this tensor, if the next round gets another there."""
        holders = [each for each in changing if each.before is read]
        if not holders:
            return None
        # After `total = row` in the first round, two names hold one tensor. The trial shows whether this one is read.
        holders = [each for each in holders if self.leads_to(read, each.after)] or holders
        first = holders[0].after_the_first_round
        if first is None or len({(each.after_the_first_round, each.after) for each in holders}) > 1:
            raise CannotRoll(self._where, obstacles.UNEVEN_ROUNDS)
        if not _are_of_one_form(first, read) or not _are_of_one_form(read, holders[0].after):
            raise CannotRoll(self._where, obstacles.CHANGING_FORM)
        return holders[0]


class Body:
    """A round with its markers. `read` are the tensors from before it that it uses."""

    def __init__(
        self, nodes: list[Node], loop: int, where: str, read: Collection[Node], pieces: Collection[Node], slots: int
    ) -> None:
        self._first = nodes[0]
        self._graph = nodes[0].graph
        self._loop = loop
        self._where = where
        self._read = read
        self._pieces = pieces
        self._entering: dict[Node, Node] = {}
        self.carrying: list[Node] = []  # the markers of what the next round reads
        self._round = set(nodes)
        self.inside = set(nodes)  # with the markers
        self.slots = slots  # that are in use
        self.results: Mapping[Node, Node] = {}  # the marker that stands for each tensor after the loop

    def carry(self, start: Node, before: Node, after: Node) -> Node:
        """Have the body read `start` and then its own last `after`, in the place of `before`."""
        slot = self.slots
        self.slots += 1
        with self._graph.inserting_before(self._first):
            entering = markers.insert(start, Label(labels.ENTER, self._loop, slot), like=before)
        self._entering[before] = entering
        for user in self._round.intersection(before.users):
            user.replace_input_with(before, entering)
        self.inside.add(entering)
        self.carrying.append(self.hand_on(after, slot))
        return self.carrying[-1]

    def carry_between(self, entering: Node, leaving: Node) -> None:
        """Markers that are in the graph already."""
        self.inside.update((entering, leaving))
        self.carrying.append(leaving)

    def hand_on(self, after: Node, slot: int = labels.NO_SLOT) -> Node:
        leave = markers.insert(self._entering.get(after, after), Label(labels.LEAVE, self._loop, slot), like=after)
        self._round.add(leave)  # `after` may be what another variable has held before
        self.inside.add(leave)
        return leave

    def write_back(self, target: Node, result: Node) -> None:
        """The body has worked on a copy."""
        write = self._graph.call_function(torch.ops.aten.copy_.default, (target, result))
        write.meta = dict(result.meta)

    def check_what_follows(self, returned: Collection[Node]) -> None:
        """Once the model has returned these: it must have used the loop, and only through the markers."""
        own = [node for node in self.inside if markers.is_marker(node) and node.args[2] == self._loop]
        ends = [node for node in own if node.args[1] in (labels.LEAVE, labels.STACK)]
        used = [node for node in ends if node.users or node in returned]
        if not used:
            raise CannotRoll(self._where, obstacles.UNUSED)

        varying = [node for node in own if node.args[1] in (labels.INDEX, labels.ENTER)]
        seen = {*own}
        for node in varying:
            for user in node.users.keys() - seen:
                seen.add(user)
                varying.append(user)
        # torch.export leaves unused arithmetic on sizes all over the graph.
        escaped = [node for node in varying if node not in self.inside and _is_a_tensor(node)]
        if escaped or not set(varying).isdisjoint(returned):
            raise CannotRoll(self._where, obstacles.ESCAPES)

        later_writes = [each for node in nodes_after(self._first) if node not in self.inside for each in _written(node)]
        if not self._shared_memory(used).isdisjoint(later_writes):
            raise CannotRoll(self._where, obstacles.WRITTEN_LATER)

    def _shared_memory(self, used: Collection[Node]) -> set[int]:
        """In the file, each result of the loop is a tensor of its own. In the model it may be a view of another."""
        handed_on = [leave for leave in self.results.values() if leave in used]
        holders = Counter(map(_memory, (*handed_on, *self._read)))
        shared = {_memory(leave) for leave in handed_on if holders[_memory(leave)] > 1}
        return shared | set(map(_memory, self._pieces))


def nodes_after(node: Node) -> list[Node]:
    nodes = list(node.graph.nodes)
    return nodes[nodes.index(node) + 1 :]


def _written(node: Node) -> list[int]:
    return [_memory(each) for each in programs.written_by(node)]


def _is_a_tensor(node: Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)


def _memory(node: Node) -> int:
    return private_torch.storage_of(node.meta["val"])


def _place(node: Node) -> Hashable:
    return private_torch.place_in_memory(node.meta["val"])


def _are_of_one_form(first: Node, second: Node) -> bool:
    return private_torch.are_of_one_form(first.meta["val"], second.meta["val"])
