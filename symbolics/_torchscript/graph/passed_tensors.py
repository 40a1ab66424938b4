"""Finding a script's writes that reach another name through a branch, a loop or a list.

    z = y if flag else other
    z *= 2
    return y

In the file, what those pass on is a tensor of its own. So the write never reaches `y`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import torch

from . import facts
from .families import Family, Member, members_of

_Sources = Mapping[torch.Value, Sequence[torch.Value]]  # of each passed tensor, those that it may be
_TAKE_EVERY_ITEM = ("aten::stack", "aten::cat", "prim::Return", "prim::TupleConstruct")


def first_lost_write(nodes: Sequence[torch.Node]) -> torch.Node | None:
    """`nodes` are all of a script's."""
    return _write_to_a_passed_tensor(nodes) or _write_to_an_item(nodes)


def _write_to_an_item(nodes: Sequence[torch.Node]) -> torch.Node | None:
    """Of a list that is joined or returned afterwards, as in `for y in ys: y.relu_()`."""
    times = {node: time for time, node in enumerate(nodes)}
    members = members_of(nodes, is_traced=False)
    for node, items, item in _holdings(nodes):
        is_a_split = items in members  # whose pieces are views, and are kept up to date
        reads = [times.get(use.user, len(nodes)) for use in items.uses() if use.user.kind() in _TAKE_EVERY_ITEM]
        if is_a_split or not reads or item not in members:
            continue
        for write in members[item].family.writes:
            is_put_back = any(use.user.kind() == "aten::_set_item" for use in write.node.output().uses())
            if times[node] < write.time < max(reads) and not is_put_back:
                return write.node
    return None


def _holdings(nodes: Sequence[torch.Node]) -> Iterator[tuple[torch.Node, torch.Value, torch.Value]]:
    """Each node that puts a value in a list or takes one from it, with the list and the value."""
    for node in nodes:
        inputs = facts.inputs_of(node)
        if node.kind() == "prim::ListConstruct":
            yield from ((node, node.output(), each) for each in inputs)
        elif node.kind() in ("aten::append", "aten::insert"):
            yield node, inputs[0], inputs[-1]
        elif node.kind() == "aten::__getitem__":
            yield node, inputs[0], node.output()


def _write_to_a_passed_tensor(nodes: Sequence[torch.Node]) -> torch.Node | None:
    """Or to one of its sources, after which the other is read."""
    sources = defaultdict(list)
    for source, passed in _passings(nodes):
        if facts.is_tensor(source) and facts.is_tensor(passed):
            sources[passed].append(source)
    values = [each for passed, own in sources.items() for each in (passed, *own)]
    members = members_of(nodes, is_traced=False, also=values)
    for passed in list(sources):
        member = members[passed]
        for origin in _origins(passed, sources, members):
            write = _write_before_a_read(member.family, origin, member.born)
            write = write or _write_before_a_read(origin, member.family, member.born)
            if write is not None:
                return write
    return None


def _passings(nodes: Sequence[torch.Node]) -> Iterator[tuple[torch.Value, torch.Value]]:
    for node in nodes:
        results = facts.outputs_of(node)
        if node.kind() == "prim::If":
            for side in node.blocks():
                yield from zip(side.outputs(), results)
        elif node.kind() == "prim::Loop":
            body = facts.body_of(node)
            _, _, *initial = facts.inputs_of(node)
            _, *parameters = body.inputs()
            _, *returned = body.outputs()
            yield from zip(initial, parameters)
            yield from zip(initial, results)
            yield from zip(returned, results)
        elif node.kind() == "aten::__getitem__" and node.inputsAt(0).node().kind() == "prim::ListConstruct":
            yield from ((item, node.output()) for item in facts.inputs_of(node.inputsAt(0).node()))


def _origins(passed: torch.Value, sources: _Sources, members: Mapping[torch.Value, Member]) -> list[Family]:
    """The families whose memory it may share, also through several branches and loops."""
    found = [members[passed].family]
    for family in found:
        root = family.members[0].value
        for source in sources.get(root, ()):
            if members[source].family not in found:
                found.append(members[source].family)
    return found[1:]


def _write_before_a_read(written: Family, read: Family, since: float) -> torch.Node | None:
    last_read = max(member.last_read for member in read.members)
    return next((write.node for write in written.writes if since < write.time < last_read), None)
