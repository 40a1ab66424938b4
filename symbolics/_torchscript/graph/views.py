"""Keeping a write visible through every view of the tensor.

    y = x * 2
    y.t()[0] += 1
    return y

The exporter follows only indexing straight before a write, so its file returns `x * 2`. Here every write goes to the
tensor that owns the memory, and every view is taken from that anew where it is used.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch

from onnxscript_ops._interface import Export

from .. import private_torch
from . import facts, locations, passed_tensors
from .families import UNCHANGING, Family, Member, members_of, writes, written_families
from .snippets import insert

_INDEXING = {"aten::select", "aten::slice"}
_GIVE_THE_WHOLE = {"aten::copy_", "aten::index_put_"}  # the exporter takes all of `x` for `x[0].copy_(y)`
_RESHAPING = {f"aten::{name}" for name in ("view", "view_as", "reshape", "reshape_as", "flatten", "ravel", "unflatten")}

_POSITIONS = """
graph(%root : Tensor):
  %none : NoneType = prim::Constant()
  %long : int = prim::Constant[value=4]()
  %count : int = aten::numel(%root)
  %sizes : int[] = aten::size(%root)
  %flat : Tensor = aten::arange(%count, %long, %none, %none, %none)
  %positions : Tensor = aten::reshape(%flat, %sizes)
  return (%positions)
"""
_SCATTERED = """
graph(%written : Tensor, %root : Tensor, %positions : Tensor):
  %zero : int = prim::Constant[value=0]()
  %rest : int = prim::Constant[value=-1]()
  %all : int[] = prim::ListConstruct(%rest)
  %old : Tensor = aten::reshape(%root, %all)
  %places : Tensor = aten::reshape(%positions, %all)
  %typed : Tensor = aten::type_as(%written, %root)
  %new : Tensor = aten::reshape(%typed, %all)
  %flat : Tensor = aten::scatter(%old, %zero, %places, %new)
  return (%flat)
"""
_STORE = """
graph(%root : Tensor, %new : Tensor):
  %no : bool = prim::Constant[value=0]()
  %sizes : int[] = aten::size(%root)
  %shaped : Tensor = aten::reshape(%new, %sizes)
  %stored : Tensor = aten::copy_(%root, %shaped, %no)
  return (%stored)
"""
_CLONE = """
graph(%x : Tensor):
  %none : NoneType = prim::Constant()
  %copy : Tensor = aten::clone(%x, %none)
  return (%copy)
"""


def keep_writes(graph: torch.Graph, is_traced: bool, export: Export) -> list[torch.Node]:
    """Returns a write that the exporter would have lost, for each tensor that has been repaired."""
    nodes = list(facts.all_nodes(graph))
    if not any(map(writes, nodes)):
        return []
    _copy_written_inputs(graph, members_of(nodes, is_traced))
    nodes = list(facts.all_nodes(graph))
    passed = None if is_traced else passed_tensors.first_lost_write(nodes)
    if passed is not None:
        _refuse(passed, export)
    repaired = []
    for family in written_families(nodes, is_traced):
        write = _first_lost_write(family, is_traced)
        if write is None:
            if not is_traced:
                _place_views_at_their_writes(family)
            continue
        if any(member.is_uncertain for member in family.members):
            _refuse(write, export)
        else:
            _rewrite(graph, family)
            repaired.append(write)
    return repaired


def _copy_written_inputs(graph: torch.Graph, members: Mapping[torch.Value, Member]) -> None:
    """The exporter copies an input at one write. That is too late for others, and in a loop undoes the last round."""
    for given in filter(members.__contains__, graph.inputs()):
        own_writes = members[given].family.writes
        is_in_a_body = any(write.node.owningBlock().owningNode() is not None for write in own_writes)
        if len(own_writes) > 1 or is_in_a_body:
            copy = insert(graph, _CLONE, next(iter(graph.nodes())), given).setType(given.type())
            given.replaceAllUsesAfterNodeWith(copy.node(), copy)


def _refuse(write: torch.Node, export: Export) -> None:
    export.refuse_if_strict(
        f"{write.kind()} in {locations.of_node(write)} cannot be exported: it writes to a tensor that may "
        "share memory with one that is read later. Write to a clone, or use dynamo=True on the plain module."
    )


def _first_lost_write(family: Family, is_traced: bool) -> torch.Node | None:
    """One after which a member is read that the exporter does not bring up to date."""
    unborn = sorted(family.members, key=lambda member: -member.born)
    alive: list[Member] = []
    written = set[Member]()
    for time, node, target in family.writes:
        while unborn and unborn[-1].born < time:
            alive.append(unborn.pop())
        alive = [member for member in alive if member.last_read > time]
        indexed = target
        while indexed.parent and _is_followed(indexed.value.node(), node, is_traced):
            indexed = indexed.parent
        followed = target.chain()[len(indexed.chain()) :]
        up_to_date = (indexed,) if node.kind() in _GIVE_THE_WHOLE else (target, indexed)
        if any(member not in up_to_date for member in alive) or not _is_in_axis_order(followed):
            return node
        if followed and target in written:  # as by `x[0].sub_(1).div_(2)`, whose second write goes to a copy
            return node
        if not is_traced and _leaves_a_stale_name(node, time, target, is_indexed=bool(followed)):
            return node
        written.add(target)
    return None


def _leaves_a_stale_name(write: torch.Node, time: int, target: Member, is_indexed: bool) -> bool:
    """A script may go on with an earlier name. The exporter updates only the one written to, and not for a view."""
    for name, last_read in target.last_reads.items():
        if name is write.output():  # the names are in program order
            return False
        is_updated = name is write.inputsAt(0) and not is_indexed
        if last_read > time and not is_updated:
            return True
    return False


def _place_views_at_their_writes(family: Family) -> None:
    """The exporter follows no view from another function, as in a script's `F.relu(x[0], inplace=True)`."""
    for write in family.writes:
        for view in followed_views(write.node, is_traced=False):
            view.copyMetadata(write.node)


def followed_views(write: torch.Node, is_traced: bool) -> list[torch.Node]:
    """The slices and selects that the exporter takes for part of the write."""
    views = []
    view = write.inputsAt(0).node()
    while _is_followed(view, write, is_traced):
        views.append(view)
        view = view.inputsAt(0).node()
    return views


def _is_followed(view: torch.Node, write: torch.Node, is_traced: bool) -> bool:
    """Whether the exporter carries a write back through this view, as it does in `x[0] = 1`."""
    if view.kind() not in _INDEXING or view.owningBlock() is not write.owningBlock():
        return False
    return not is_traced or view.sourceRange() == write.sourceRange()


def _is_in_axis_order(steps: Sequence[Member]) -> bool:
    """The exporter takes slices and selects for one index expression, and fails on `x[:, 0][0]` or `x[1:][1:]`."""
    least = 0
    for view in (step.value.node() for step in steps):
        axis = view.inputsAt(1).toIValue() if view.kind() in _INDEXING else None
        if not isinstance(axis, int):
            continue
        if axis < 0:
            axis += facts.read(view.inputsAt(0)).rank or 0
        if 0 <= axis < least:
            return False
        least = axis + 1 if view.kind() == "aten::slice" else axis
    return True


def _rewrite(graph: torch.Graph, family: Family) -> None:
    """Have each use take its view afresh from the root, and each write go to the root."""
    root = family.members[0].value
    write_nodes = {write.node for write in family.writes}
    old_views = dict.fromkeys(member.value.node() for member in family.members if member.parent)
    uses = [(use.user, use.offset, member) for value, member in family.values.items() for use in value.uses()]
    for user, position, member in uses:
        if user in old_views and position == 0:
            continue
        user.replaceInput(position, _view_again(graph, root, member, before=user))
        is_written = position == 0 and user in write_nodes
        if is_written and not (_is_made_only_by(member, _INDEXING) and _is_in_axis_order(member.chain())):
            _write_to_root(graph, root, member, user)
    for node in reversed(old_views):
        node.destroy()


def _is_made_only_by(member: Member, kinds: set[str]) -> bool:
    return all(step.value.node().kind() in kinds for step in member.chain())


def _view_again(
    graph: torch.Graph, source: torch.Value, member: Member, before: torch.Node, is_index: bool = False
) -> torch.Value:
    """Take from `source` the view that `member` is of its root. With `is_index`, the source is an int64 tensor."""
    for step in member.chain():
        node = step.value.node()
        if node.kind() in UNCHANGING:
            continue
        again = private_torch.clone(graph, node).insertBefore(before)
        again.replaceInput(0, source)
        again.copyMetadata(before)
        source = again.outputsAt(step.value.offset())
        if is_index:
            for output in filter(facts.is_tensor, facts.outputs_of(again)):
                facts.write(output, facts.read(output)._replace(dtype=torch.int64))
    return source


def _write_to_root(graph: torch.Graph, root: torch.Value, target: Member, write: torch.Node) -> None:
    """Let the write change a clone, and store that in the root.

    The same view of the numbers 0, 1, 2, ... tells where in the root each element of the clone belongs.
    """
    view = write.inputsAt(0)
    written = insert(graph, _CLONE, write, view).setType(view.type())
    write.replaceInput(0, written)
    after_the_write = private_torch.create(graph, "prim::Constant").insertAfter(write)
    if not _is_made_only_by(target, _RESHAPING | UNCHANGING):
        all_positions = insert(graph, _POSITIONS, after_the_write, root)
        positions = _view_again(graph, all_positions, target, after_the_write, is_index=True)
        written = insert(graph, _SCATTERED, after_the_write, written, root, positions)
    insert(graph, _STORE, after_the_write, root, written)
    after_the_write.destroy()
