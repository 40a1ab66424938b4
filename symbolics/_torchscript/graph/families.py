"""Finding the values of a graph that share memory, and when each is made, written to and last read.

Time is a node's position in the graph, with the nodes of a body straight after the node that owns it.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from .. import private_torch
from . import facts

UNCHANGING = {"aten::contiguous", "aten::to", "aten::detach", "aten::alias", "aten::type_as"}
# These give a view of their input if its layout allows, and otherwise a copy.
_MAY_COPY = {f"aten::{name}" for name in "contiguous to type_as reshape reshape_as flatten ravel".split()}


class _Sharing(enum.Enum):
    YES = enum.auto()
    NO = enum.auto()
    UNCERTAIN = enum.auto()  # whether it does, or how


@dataclass(eq=False)
class Member:
    """A tensor or a list of pieces, among those that share one storage."""

    value: torch.Value
    parent: Member | None  # that it is a view of
    family: Family
    born: float
    is_uncertain: bool = False
    last_reads: dict[torch.Value, float] = field(default_factory=dict)  # of `value`, and of each write's result

    @functools.cached_property
    def last_read(self) -> float:
        return max(self.last_reads.values())

    def chain(self) -> list[Member]:
        """The views that lead from the family's root down to this one."""
        found = []
        member = self
        while member.parent is not None:
            found.append(member)
            member = member.parent
        return found[::-1]


class Write(NamedTuple):
    time: int
    node: torch.Node
    target: Member


@dataclass(eq=False)
class Family:
    """Its first member is its root, of which all the others are views."""

    members: list[Member] = field(default_factory=list)
    values: dict[torch.Value, Member] = field(default_factory=dict)  # a write's result is its target under a new name
    writes: list[Write] = field(default_factory=list)


def writes(node: torch.Node) -> bool:
    """Whether a node changes the elements of its first input, as `add_` and `+=` do."""
    kind = node.kind()
    if kind.endswith("__"):
        is_in_place = kind.startswith("aten::__i") and kind != "aten::__is__"
    else:
        is_in_place = kind.endswith("_") and kind not in facts.CHANGES_SHAPE
    if not is_in_place or node.inputsSize() == 0 or node.outputsSize() != 1:
        return False
    return facts.is_tensor(node.inputsAt(0)) and facts.is_tensor(node.output())


def written_families(nodes: Sequence[torch.Node], is_traced: bool) -> list[Family]:
    """Those in which a write may miss another name of its memory. `nodes` are all of a graph's."""
    families = dict.fromkeys(member.family for member in members_of(nodes, is_traced).values())
    return [family for family in families if family.writes and len(family.members) + len(family.writes) > 2]


def members_of(
    nodes: Sequence[torch.Node], is_traced: bool, also: Sequence[torch.Value] = ()
) -> dict[torch.Value, Member]:
    """For each tensor that is a view, has one, or is written to, and `also` for these."""
    order = _Order(nodes)
    finder = _Finder(order, is_traced)
    for node in nodes:
        finder.visit(node)
    for value in also:
        finder.member(value)
    for value, member in finder.members.items():
        member.family.values[value] = member
        reads = (use.user for use in value.uses() if use.user.kind() not in facts.READS_NO_ELEMENTS)
        member.last_reads[value] = max((order.last_time_of_read(each, member.born) for each in reads), default=-1)
    return finder.members


class _Order:
    def __init__(self, nodes: Sequence[torch.Node]) -> None:
        self.positions = {node: position for position, node in enumerate(nodes)}
        self._ends: dict[torch.Node, int] = {}  # of each node with bodies, the position of the last node in those
        for position, node in enumerate(nodes):
            self._ends.update(dict.fromkeys(_owners(node), position))

    def time_of_birth(self, value: torch.Value) -> float:
        """A body's parameter is made when its owner begins, and the owner's result when that ends."""
        maker = value.node()
        if maker in self._ends:
            return self._just_after(maker)
        if maker in self.positions:
            return self.positions[maker]
        owner = maker.owningBlock().owningNode()
        return -1 if owner is None else self.positions[owner]

    def last_time_of_read(self, reader: torch.Node, born: float) -> float:
        """A loop that begins after a value is made reads it again, after every write in its body."""
        loops = [node for node in _owners(reader) if node.kind() == "prim::Loop" and self.positions[node] > born]
        return max([self._time_of_read(reader), *map(self._just_after, loops)])

    def _time_of_read(self, reader: torch.Node) -> float:
        """When `reader` uses a value. A block's return comes just after the block's last node."""
        if reader in self.positions:
            return self.positions[reader]
        owner = reader.owningBlock().owningNode()
        if owner is None:  # the graph's own return
            return len(self.positions)
        return self._just_after(owner)

    def _just_after(self, owner: torch.Node) -> float:
        return self._ends.get(owner, 0) + 0.5


def _owners(node: torch.Node) -> list[torch.Node]:
    """The branches and loops around a node, from the inside out."""
    owner = node.owningBlock().owningNode()
    if owner is None:
        return []
    return [owner, *_owners(owner)]


class _Finder:
    """Sorts values into families, one node at a time."""

    def __init__(self, order: _Order, is_traced: bool) -> None:
        self._order = order
        self._is_traced = is_traced
        self.members: dict[torch.Value, Member] = {}

    def visit(self, node: torch.Node) -> None:
        """Add a node's results to the family whose memory they share, and note it if it writes."""
        if node.inputsSize() == 0:
            return
        source = node.inputsAt(0)
        kind = node.kind()
        if writes(node):
            target = self.member(source)
            self.members[node.output()] = target
            target.family.writes.append(Write(self._order.positions[node], node, target))
        elif kind in ("prim::ListUnpack", "aten::__getitem__"):
            if source in self.members:  # the list comes from a split
                self._add_pieces(node)
        elif kind == "prim::ConstantChunk":
            self._add_pieces(node)
        elif facts.is_tensor(source):
            sharing = _sharing(node, self._is_traced)
            if sharing is not _Sharing.NO:
                self.member(node.outputsAt(0), self.member(source), sharing is _Sharing.UNCERTAIN)

    def _add_pieces(self, node: torch.Node) -> None:
        for piece in facts.outputs_of(node):
            self.member(piece, self.member(node.inputsAt(0)))

    def member(self, value: torch.Value, parent: Member | None = None, is_uncertain: bool = False) -> Member:
        """A new value with no parent starts a family."""
        if value in self.members:
            return self.members[value]
        family = Family() if parent is None else parent.family
        born = self._order.time_of_birth(value)
        member = self.members[value] = Member(value, parent, family, born, is_uncertain=is_uncertain)
        family.members.append(member)
        return member


def _sharing(node: torch.Node, is_traced: bool) -> _Sharing:
    """Whether a node's output is a view of its first input."""
    kind = node.kind()
    if kind in facts.CHANGES_SHAPE:
        return _Sharing.UNCERTAIN
    if kind == "aten::as_strided":
        return _Sharing.YES if is_traced and _has_each_element_once(node.output()) else _Sharing.UNCERTAIN
    if kind not in _MAY_COPY:
        is_a_view = kind.startswith("aten::") and private_torch.returns_a_view(node)
    elif is_traced and _has_strides(node.inputsAt(0)) and _has_strides(node.output()):
        is_a_view = _has_given_a_view(node)
    else:
        return _Sharing.UNCERTAIN
    return _Sharing.YES if is_a_view else _Sharing.NO


def _has_strides(value: torch.Value) -> bool:
    return facts.tensor_type_of(value).strides() is not None


def _has_each_element_once(view: torch.Value) -> bool:
    """Each step along an axis passes all that the axes with smaller strides reach."""
    layout = facts.tensor_type_of(view)
    sizes = layout.sizes()
    strides = layout.strides()
    if sizes is None or strides is None:
        return False
    reach = 0
    for stride, size in sorted(zip(strides, sizes)):
        if stride <= reach:
            return False
        reach += stride * (size - 1)
    return True


def _has_given_a_view(node: torch.Node) -> bool:
    """For an operator that may copy, by the layouts that the tracer has seen."""
    before = facts.tensor_type_of(node.inputsAt(0))
    after = facts.tensor_type_of(node.output())
    if node.kind() in UNCHANGING:
        copy_flag = facts.named_inputs(node).get("copy")
        is_told_to_copy = copy_flag is not None and bool(copy_flag.toIValue())
        return not is_told_to_copy and _storage_form(before) == _storage_form(after)
    try:
        torch.empty_strided(before.sizes() or (), before.strides() or (), device="meta").view(after.sizes() or ())
    except RuntimeError:
        return False
    return True


def _storage_form(tensor: torch.TensorType) -> tuple[object, ...]:
    """What a copy is made to change."""
    return tensor.scalarType(), tensor.strides(), tensor.device()
