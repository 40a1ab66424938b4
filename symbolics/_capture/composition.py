"""Making one graph for every mix of answers at a path's switches, out of the graphs of its flips.

    the path     head(g(f(x)))
    first flip   head(g(x))         become     y = select(a, f(x), x)
    second flip  head(f(x))                    head(select(b, g(y), y))

Each flip gives *changes*: the terms of the path in whose place it has others. That the changes add up is a guess, so
it is tested. For each variant, making just its changes must give the very graph that the exporter has made of it.
"""

from __future__ import annotations

import dataclasses
import graphlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from .reading import PathTerms
from .terms import Form, Kind, Node, Operator, Table, Term, cone, in_order
from .tree import Path, Switches, Variant

_TRUTH = Form(ir.TensorType(ir.DataType.BOOL), 0, ())
Counterparts = Sequence[tuple[Term, Term]]  # each a result of the path, and a variant's


class DoNotAddUp(Exception):
    """The branches are no switches after all."""


class _Change(NamedTuple):
    switch: int
    term: Term  # what the flip has instead, in the path's terms


Choose = Callable[[int, Term, Term], Term]  # for a switch, between the path's term and the flip's


class Composition:
    """`tested` are the numbers of the path's conditions that the file needs, the switches' among them."""

    def __init__(
        self, table: Table, path: Path, switches: Switches, terms: Mapping[Path, PathTerms], tested: Collection[int]
    ) -> None:
        self._table = table
        self._questions = path.run.questions
        self._switches = switches
        self._terms = terms
        self._own = terms[path]
        if not self._own.conditions.keys() >= set(tested):
            raise DoNotAddUp
        self._conditions = {number: self._own.conditions[number] for number in sorted(tested)}
        self._changes: dict[Term, _Change] = {}
        for switch, flip in switches.flips.items():
            for old, new in _Difference(table, self._counterparts(flip)).changes().items():
                if old in self._changes:
                    raise DoNotAddUp
                self._changes[old] = _Change(switch, new)
        self._order = self._order_of_building()

    def terms(self) -> PathTerms:
        for variant in self._switches.variants:
            self._test(variant)
        built: dict[Term, Term] = {}

        def select(switch: int, own: Term, flipped: Term) -> Term:
            question = self._questions[switch]
            condition = built[self._conditions[switch]]
            if question.answer:
                return self._table.select(question.stack.lines, condition, own, flipped)
            return self._table.select(question.stack.lines, condition, flipped, own)

        self._build(built, select)
        outputs = [built[term] for term in self._own.outputs]
        conditions = {number: built[term] for number, term in self._conditions.items()}
        return dataclasses.replace(self._own, outputs=outputs, conditions=conditions)

    def _test(self, variant: Variant) -> None:
        built: dict[Term, Term] = {}
        self._build(built, lambda switch, own, flipped: flipped if switch in variant.flipped else own)
        if any(built[own] is not theirs for own, theirs in self._counterparts(variant)):
            raise DoNotAddUp
        for term, theirs in built.items():  # what is known of a value must hold for every mix
            term.form = term.form.shared_with(theirs.form)

    def _build(self, built: dict[Term, Term], choose: Choose) -> None:
        for node in self._order:
            for term, copy in zip(node.outputs, _copy(self._table, node, built).outputs):
                change = self._changes.get(term)
                if change is None:
                    built[term] = copy
                else:
                    built[term] = choose(change.switch, copy, built[change.term])

    def _order_of_building(self) -> list[Node]:
        """A node that is changed comes after the switch's condition, and after what may take its place."""
        replacements = [change.term for change in self._changes.values()]
        sorter: graphlib.TopologicalSorter[Node] = graphlib.TopologicalSorter()
        for node in in_order(cone([*self._own.outputs, *self._conditions.values(), *replacements])):
            sorter.add(node, *(term.node for term in node.terms))
        for term, change in self._changes.items():
            sorter.add(term.node, change.term.node, self._conditions[change.switch].node)
        try:
            return list(sorter.static_order())
        except graphlib.CycleError:
            raise DoNotAddUp from None

    def _counterparts(self, variant: Variant) -> Counterparts:
        theirs = self._terms[variant.path]
        found = list(zip(self._own.outputs, theirs.outputs))
        for number, condition in self._conditions.items():
            if number < 0:  # an assumption, which every variant makes of the same sizes
                continue
            if number not in variant.numbers:  # it is asked on a side that the variant does not take
                found.append((condition, self._truth(self._questions[number].answer)))
            elif variant.numbers[number] in theirs.conditions:
                found.append((condition, theirs.conditions[variant.numbers[number]]))
            elif number not in variant.flipped:  # whose condition torch.export may have simplified away
                raise DoNotAddUp
        return found

    def _truth(self, value: bool) -> Term:
        source = ir.node("Constant", [], {"value": ir.tensor(np.array(value))}, outputs=[ir.Value(name="truth")])
        return self._table.node(Operator(Kind.ONNX, value, source), [], [_TRUTH]).outputs[0]


class _Difference:
    """Between a path and one flip. Upwards from the results, their nodes are pairs until the switch is reached."""

    def __init__(self, table: Table, results: Counterparts) -> None:
        self._table = table
        self._results = results
        self._own = cone(own for own, _ in results)
        self._theirs = cone(theirs for _, theirs in results)
        self._pairs: dict[Node, Node] = {}  # from the path's

    def changes(self) -> dict[Term, Term]:
        found: dict[Term, Term] = {}
        partners: set[Node] = set()
        pending = list(self._results)
        while pending:
            own, theirs = pending.pop()
            is_aligned = own.position == theirs.position
            if own is theirs or (is_aligned and self._pairs.get(own.node) is theirs.node):
                continue
            are_free = own.node not in self._pairs and theirs.node not in partners
            if is_aligned and are_free and self._can_pair(own.node, theirs.node):
                self._pairs[own.node] = theirs.node
                partners.add(theirs.node)
                pending += zip(own.node.terms, theirs.node.terms)
            elif _can_be_selected(own, theirs):
                found[own] = theirs
            else:
                raise DoNotAddUp
        needed = self._without_consequences({**found, **self._shared_causes(found)})
        translated = self._in_own_terms(needed.values())
        return {own: translated.get(theirs, theirs) for own, theirs in needed.items()}

    def _shared_causes(self, changes: Mapping[Term, Term]) -> dict[Term, Term]:
        """The nearest change from which several follow, as those to `y.T` and to its shape do from one to `y`."""
        chains = [list(self._causes(own, theirs)) for own, theirs in changes.items()]
        counts = Counter(cause for chain in chains for cause in chain)
        shared = [[cause for cause in chain if counts[cause] > 1] for chain in chains]
        return dict(chain[0] for chain in shared if chain)

    def _causes(self, own: Term, theirs: Term) -> Iterator[tuple[Term, Term]]:
        """Upwards, for as long as the same operator has one input that differs."""
        while own.node not in self._theirs and not own.node.is_constant:
            if _can_be_selected(own, theirs):
                yield own, theirs
            differing = _differing_inputs(own.node, theirs.node)
            if own.node.operator != theirs.node.operator or len(differing) != 1:
                return
            ((own, theirs),) = differing

    def _without_consequences(self, changes: Mapping[Term, Term]) -> dict[Term, Term]:
        """Where `y` is changed, its shape needs no change of its own."""
        needed = {}
        results: dict[Term, Term] = {}
        for node in in_order(cone(changes)):
            for term, copy in zip(node.outputs, _copy(self._table, node, results).outputs):
                results[term] = changes.get(term, copy)
                if results[term] is not copy:
                    needed[term] = results[term]
        return needed

    def _can_pair(self, own: Node, theirs: Node) -> bool:
        if own in self._theirs or theirs in self._own or own.operator != theirs.operator:
            return False
        if [each is None for each in own.inputs] != [each is None for each in theirs.inputs]:
            return False
        differing = _differing_inputs(own, theirs)
        # A change holds for every use of a term. And a runtime may need a constant to stay one.
        return not any(one.node in self._theirs or one.node.is_constant for one, _ in differing)

    def _in_own_terms(self, terms: Iterable[Term]) -> dict[Term, Term]:
        """One switch may change a second place, with the help of what follows from the first."""
        partners = {theirs: own for own, theirs in self._pairs.items()}
        translated: dict[Term, Term] = {}
        for node in in_order(cone(terms) - self._own):
            counterpart = partners.get(node) or _copy(self._table, node, translated)
            translated.update(zip(node.outputs, counterpart.outputs))
        return translated


def _can_be_selected(own: Term, theirs: Term) -> bool:
    return own.form.type is not None and (own.form.type, own.form.rank) == (theirs.form.type, theirs.form.rank)


def _differing_inputs(own: Node, theirs: Node) -> Counterparts:
    return [(one, other) for one, other in zip(own.terms, theirs.terms) if one is not other]


def _copy(table: Table, node: Node, new: Mapping[Term, Term]) -> Node:
    """The same operator, on the new terms where there are such."""
    inputs = [None if term is None else new.get(term, term) for term in node.inputs]
    return table.node(node.operator, inputs, [term.form for term in node.outputs])
