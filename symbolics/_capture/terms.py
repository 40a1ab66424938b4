"""The graphs of all paths in one table, where nodes of the same operator and inputs are the same object."""

from __future__ import annotations

import enum
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Optional, Union

import onnx_ir as ir

Shape = Optional[tuple[Union[int, str, None], ...]]  # a dynamic size has a name or none


class Kind(enum.Enum):
    INPUT = enum.auto()
    WEIGHT = enum.auto()
    ONNX = enum.auto()
    DRAW = enum.auto()  # an ONNX node that gives new values each time that it runs
    SELECT = enum.auto()  # (condition, if true, if false). Only the chosen input is computed.
    GUARD = enum.auto()  # (the guard before it, condition)


@dataclass(frozen=True)
class Operator:
    kind: Kind
    key: Hashable
    source: ir.Node | ir.Value | None = field(default=None, compare=False)  # in the path that had it first
    # What the source's bodies read from outside. A node lists these after its own inputs.
    captured: Sequence[ir.Value] = field(default=(), compare=False)


@dataclass(frozen=True)
class Form:
    """What is known of a value on every path that has it."""

    type: ir.TypeProtocol | None = None
    rank: int | None = None
    shape: Shape = None  # only as the exporter has stated it

    def shared_with(self, other: Form) -> Form:
        rank = self.rank if self.rank == other.rank else None
        return Form(self.type or other.type, rank, shared_shape(self.shape, other.shape))


def shared_shape(first: Shape, second: Shape) -> Shape:
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(size if size == other else None for size, other in zip(first, second))


@dataclass(eq=False)
class Term:
    """One output of a node."""

    node: Node
    position: int
    form: Form


@dataclass(eq=False)
class Node:
    operator: Operator
    inputs: tuple[Term | None, ...]
    number: int  # a node comes after its inputs
    is_constant: bool
    is_from_weights: bool  # a constant that is computed from a weight
    outputs: list[Term] = field(default_factory=list)

    @property
    def kind(self) -> Kind:
        return self.operator.kind

    @property
    def terms(self) -> list[Term]:
        """Its inputs, less the optional ones that are left out."""
        return [term for term in self.inputs if term is not None]


class Table:
    def __init__(self) -> None:
        self._nodes: dict[tuple[Operator, tuple[Term | None, ...]], Node] = {}

    def node(self, operator: Operator, inputs: Sequence[Term | None], forms: Sequence[Form]) -> Node:
        """The table's one node for this operator on these inputs, which is made if it is new."""
        key = operator, tuple(inputs)
        node = self._nodes.get(key)
        if node is not None:
            for term, form in zip(node.outputs, forms):
                term.form = term.form.shared_with(form)
            return node
        parents = [term.node for term in inputs if term is not None]
        is_constant = operator.kind in (Kind.WEIGHT, Kind.ONNX) and all(each.is_constant for each in parents)
        has_weights = operator.kind is Kind.WEIGHT or any(each.is_from_weights for each in parents)
        node = self._nodes[key] = Node(operator, key[1], len(self._nodes), is_constant, is_constant and has_weights)
        node.outputs = [Term(node, position, form) for position, form in enumerate(forms)]
        return node

    def select(self, place: Hashable, condition: Term, if_true: Term, if_false: Term) -> Term:
        if if_true is if_false:
            return if_true
        form = if_true.form.shared_with(if_false.form)
        return self.node(Operator(Kind.SELECT, place), [condition, if_true, if_false], [form]).outputs[0]


def cone(terms: Iterable[Term]) -> set[Node]:
    """The nodes that these are computed from."""
    found: set[Node] = set()
    pending = [term.node for term in terms]
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            pending += [term.node for term in node.terms]
    return found


def in_order(nodes: Iterable[Node]) -> list[Node]:
    return sorted(nodes, key=lambda node: node.number)
