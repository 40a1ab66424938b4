"""Deciding which nodes go inside which If, so that a side that is not taken costs nothing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Union

from .terms import Kind, Node, Term, cone, in_order


@dataclass
class If:
    selects: list[Node]  # of one condition
    if_true: Block
    if_false: Block


@dataclass
class Block:
    steps: list[Step]
    results: Sequence[Term]


Step = Union[Node, If]


def place(results: Sequence[Term]) -> Block:
    placement = _Placement(in_order(cone(results)))
    return placement.block(results, placement.leaves)


class _Placement:
    """A set of nodes is an int with one bit for each."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes
        self._bit = {node: 1 << position for position, node in enumerate(nodes)}
        self.leaves = self._bits(node for node in nodes if node.kind in (Kind.INPUT, Kind.WEIGHT))
        self._draws = self._bits(node for node in nodes if node.kind is Kind.DRAW)
        self._always: dict[Node, int] = {}  # what a node needs for every input, itself included
        self._ever: dict[Node, int] = {}
        for node in nodes:
            self._ever[node] = self._bit[node] | self._ever_needed(node.terms)
            if node.kind is Kind.SELECT:
                self._always[node] = self._bit[node] | self._needed_either_way([node])
            else:
                self._always[node] = self._bit[node] | self._always_needed(node.terms)

    def block(self, results: Sequence[Term], outer: int) -> Block:
        """`outer` has been computed outside the block."""
        own = self._with_shared_work(self._always_needed(results), outer)
        while draws := self._repeated_draws(own, outer):
            own = self._with_shared_work(own | self._always_needed(_outputs(self._listed(draws))), outer)

        steps: list[Step] = []
        done = outer
        for stage in self._stages(own):
            if stage[0].kind is Kind.SELECT:
                if_true = self.block([node.terms[1] for node in stage], done)
                if_false = self.block([node.terms[2] for node in stage], done)
                steps.append(If(stage, if_true, if_false))
            else:
                steps += stage
            done |= self._bits(stage)
        return Block(steps, results)

    def _with_shared_work(self, own: int, outer: int) -> int:
        """Add what both sides of a condition need, though for different selects."""
        while True:
            before = own = own & ~outer
            for selects in _by_condition(self._listed(own)).values():
                own |= self._needed_either_way(selects) & ~outer
            if own == before:
                return own

    def _repeated_draws(self, own: int, outer: int) -> int:
        """Other nodes may stand in two Ifs, but a draw would then have two values."""
        seen = repeated = 0
        if self._draws:
            for stage in self._stages(own):
                inside = self._ever_needed(_outputs(stage)) & self._draws & ~own & ~outer
                if stage[0].kind is Kind.SELECT:
                    repeated |= seen & inside
                    seen |= inside
        return repeated

    def _stages(self, own: int) -> list[list[Node]]:
        """Runs of plain nodes, and the selects of each If. Those wait as long as they can, to be few."""
        stages: list[list[Node]] = []
        waiting = self._listed(own)
        undone = own
        while waiting:
            stage = []
            for node in waiting:
                if node.kind is not Kind.SELECT and self._ever[node] & undone == self._bit[node]:
                    stage.append(node)
                    undone &= ~self._bit[node]
            if not stage:
                ready = [node for node in waiting if self._ever[node] & undone == self._bit[node]]
                stage = next(iter(_by_condition(ready).values()))
                undone &= ~self._bits(stage)
            stages.append(stage)
            waiting = [node for node in waiting if self._bit[node] & undone]
        return stages

    def _needed_either_way(self, selects: Sequence[Node]) -> int:
        conditions, if_true, if_false = (self._always_needed(each) for each in zip(*(s.terms for s in selects)))
        return conditions | (if_true & if_false)

    def _always_needed(self, terms: Iterable[Term]) -> int:
        return _union(self._always[term.node] for term in terms)

    def _ever_needed(self, terms: Iterable[Term]) -> int:
        return _union(self._ever[term.node] for term in terms)

    def _bits(self, nodes: Iterable[Node]) -> int:
        return _union(self._bit[node] for node in nodes)

    def _listed(self, bits: int) -> list[Node]:
        return [node for node in self._nodes if self._bit[node] & bits]


def _by_condition(nodes: Iterable[Node]) -> dict[Term, list[Node]]:
    selects: dict[Term, list[Node]] = defaultdict(list)
    for node in nodes:
        if node.kind is Kind.SELECT:
            selects[node.terms[0]].append(node)
    return selects


def _outputs(nodes: Iterable[Node]) -> list[Term]:
    return [node.outputs[0] for node in nodes]


def _union(sets: Iterable[int]) -> int:
    result = 0
    for each in sets:
        result |= each
    return result
