"""Keeping a write visible through every view of the tensor. The exporter follows only indexing straight before it."""

from __future__ import annotations

import functools
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import torch

from .. import facts, locations, private_torch
from ..conversion import Conversion

_INDEXING = {"aten::select", "aten::slice"}
_RESHAPING = {f"aten::{name}" for name in ("view", "view_as", "reshape", "reshape_as", "flatten", "ravel", "unflatten")}
_UNCHANGING = {"aten::contiguous", "aten::to", "aten::detach", "aten::alias", "aten::type_as"}
_MAY_COPY = {
    "aten::contiguous",
    "aten::to",
    "aten::type_as",
    "aten::reshape",
    "aten::reshape_as",
    "aten::flatten",
    "aten::ravel",
}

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


@dataclass(eq=False)
class _Member:
    """A tensor or a list of pieces, among those that share one storage."""

    value: Any
    parent: _Member | None
    born: int
    last_read: float = -1
    is_uncertain: bool = False  # whether it shares its parent's storage, or how

    def chain(self) -> list[_Member]:
        """From the first view down to this one."""
        found, member = [], self
        while member.parent is not None:
            found.append(member)
            member = member.parent
        return found[::-1]


@dataclass
class _Family:
    members: list[_Member] = field(default_factory=list)
    values: dict[Any, _Member] = field(default_factory=dict)  # a write's result is its target under a new name
    writes: list[tuple[int, Any, _Member]] = field(default_factory=list)


def keep_writes(graph: Any, conversion: Conversion) -> None:
    nodes = list(facts.all_nodes(graph))
    if not any(map(_writes, nodes)):
        return
    for family in _families(nodes, conversion.is_traced):
        if (write := _first_lost_write(family, conversion.is_traced)) is None:
            continue
        if any(member.is_uncertain for member in family.members):
            conversion.export.refuse_if_strict(
                f"{write.kind()} in {locations.of_node(write)} cannot be exported: it writes to a tensor that may "
                "share memory with one that is read later. Write to a clone, or use dynamo=True on the plain module."
            )
        else:
            conversion.record(write, "stock loses a write through a view")
            _rewrite(graph, family)


def _writes(node: Any) -> bool:
    kind = node.kind()
    is_in_place = (
        kind.endswith("_") and (not kind.endswith("__") or kind.startswith("aten::__i")) and kind != "aten::__is__"
    )
    is_tensor = node.inputsSize() > 0 and node.outputsSize() == 1 and facts.is_tensor(node.output())
    return is_in_place and is_tensor and facts.is_tensor(node.inputsAt(0)) and kind not in facts.CHANGES_SHAPE


def _shares_memory(node: Any, is_traced: bool) -> bool | None:
    """Whether a node's output is a view of its first input. None if that depends on how the input is laid out."""
    kind = node.kind()
    if kind in facts.CHANGES_SHAPE or kind == "aten::as_strided":
        return None
    if kind not in _MAY_COPY:
        return kind.startswith("aten::") and private_torch.returns_a_view(node)
    before, after = (each.type() for each in (node.inputsAt(0), node.output()))
    if not is_traced or before.strides() is None or after.strides() is None:
        return None
    if kind in _UNCHANGING:
        copies = dict(zip(private_torch.argument_names(node), facts.inputs_of(node))).get("copy")
        is_same = (before.scalarType(), before.strides()) == (after.scalarType(), after.strides())
        return is_same and not (copies and copies.toIValue())
    try:
        torch.empty_strided(before.sizes(), before.strides(), device="meta").view(after.sizes())
    except RuntimeError:
        return False
    return True


def _families(nodes: list[Any], is_traced: bool) -> list[_Family]:
    members: dict[Any, _Member] = {}
    families: dict[_Member, _Family] = defaultdict(_Family)
    positions = {node: position for position, node in enumerate(nodes)}

    def member(raw: Any, parent: _Member | None = None, is_uncertain: bool = False) -> _Member:
        if raw not in members:
            members[raw] = own = _Member(raw, parent, positions.get(raw.node(), -1), is_uncertain=is_uncertain)
            family_of[own] = family_of[parent] if parent else families[own]
            family_of[own].members.append(own)
        return members[raw]

    family_of: dict[_Member, _Family] = {}
    for position, node in enumerate(nodes):
        first, kind = node.inputsAt(0) if node.inputsSize() else None, node.kind()
        if _writes(node):
            members[node.output()] = target = member(first)
            family_of[target].writes.append((position, node, target))
        elif kind in ("prim::ListUnpack", "aten::__getitem__"):
            for piece in facts.outputs_of(node) if first in members else ():
                member(piece, members[first])
        elif kind == "prim::ConstantChunk":
            for piece in facts.outputs_of(node):
                member(piece, member(first))
        elif first is not None and facts.is_tensor(first) and (shares := _shares_memory(node, is_traced)) is not False:
            member(node.outputsAt(0), member(first), is_uncertain=shares is None)

    ends = {node: position for position, inner in enumerate(nodes) for node in _enclosing(inner)}
    for raw, own in members.items():
        family_of[own].values[raw] = own
        for user in (use.user for use in raw.uses() if use.user.kind() not in facts.READS_NO_ELEMENTS):
            around = _enclosing(user)
            at = positions[user] if user in positions else ends.get(around[0], 0) + 0.5 if around else len(nodes)
            # A loop reads again, after every write in its body.
            repeats = [
                ends[each] + 0.5 for each in around if each.kind() == "prim::Loop" and positions[each] > own.born
            ]
            own.last_read = max(own.last_read, at, *repeats)
    return [family for family in families.values() if family.writes and len(family.members) > 1]


def _enclosing(node: Any) -> list[Any]:
    owner = node.owningBlock().owningNode()
    return [] if owner is None else [owner, *_enclosing(owner)]


def _first_lost_write(family: _Family, is_traced: bool) -> Any:
    waiting, alive = sorted(family.members, key=lambda each: -each.born), list[_Member]()
    for position, node, target in family.writes:
        while waiting and waiting[-1].born < position:
            alive.append(waiting.pop())
        alive = [each for each in alive if each.last_read > position]
        indexed = target
        while indexed.parent and _is_followed(indexed.value.node(), node, is_traced):
            indexed = indexed.parent
        if any(each not in (target, indexed) for each in alive):
            return node
    return None


def _is_followed(view: Any, write: Any, is_traced: bool) -> bool:
    is_beside = view.owningBlock() is write.owningBlock() and (
        not is_traced or view.sourceRange() == write.sourceRange()
    )
    return view.kind() in _INDEXING and is_beside


def _rewrite(graph: Any, family: _Family) -> None:
    """Every write goes to the root, and every view is taken from the root anew where it is used."""
    root, targets = family.members[0].value, {node: target for _, node, target in family.writes}
    makers = dict.fromkeys(each.value.node() for each in family.members if each.parent)
    uses = [(use.user, use.offset, own) for raw, own in family.values.items() for use in raw.uses()]
    for user, offset, own in uses:
        if user in makers and offset == 0:
            continue
        user.replaceInput(offset, _derived(graph, root, own, user))
        if offset == 0 and user in targets and not all(each.value.node().kind() in _INDEXING for each in own.chain()):
            _write_to_root(graph, root, own, user)
    for node in reversed(makers):
        node.destroy()


def _derived(graph: Any, source: Any, member: _Member, before: Any, is_index: bool = False) -> Any:
    for step in member.chain():
        node = step.value.node()
        if node.kind() not in _UNCHANGING:
            again = graph.createClone(node, lambda raw: raw).insertBefore(before)
            again.replaceInput(0, source)
            again.copyMetadata(before)
            source = again.outputsAt(step.value.offset())
            for raw in filter(facts.is_tensor, facts.outputs_of(again)) if is_index else ():
                facts.write(raw, facts.read(raw)._replace(dtype=torch.int64))
    return source


def _write_to_root(graph: Any, root: Any, target: _Member, write: Any) -> None:
    write.replaceInput(0, _insert(graph, _CLONE, write, write.inputsAt(0)).setType(write.inputsAt(0).type()))
    after = graph.create("prim::Constant").insertAfter(write)
    new = write.inputsAt(0)
    if not all(each.value.node().kind() in _RESHAPING | _UNCHANGING for each in target.chain()):
        positions = _derived(graph, _insert(graph, _POSITIONS, after, root), target, after, is_index=True)
        new = _insert(graph, _SCATTERED, after, new, root, positions)
    _insert(graph, _STORE, after, root, new)
    after.destroy()


def _insert(graph: Any, text: str, before: Any, *inputs: Any) -> Any:
    with graph.insert_point_guard(before):
        return graph.insertGraph(_parsed(text), list(inputs))[0]


_parsed = functools.cache(private_torch.parse_graph)
