"""Merging the two sides of one branch, so that the work after they meet again is there once.

    head(norm(large(y)))   if c        becomes        head(norm(select(c, large(y), small(y))))
    head(norm(small(y)))   otherwise

Two nodes of the same operator, one from each side, may always become one node that selects its inputs. That is sound
whatever Python did, so the choice of *pairs* only decides how small the file is. No node is in two pairs, so no
draw is made twice.
"""

from __future__ import annotations

import graphlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from .terms import Kind, Node, Table, Term, cone, in_order

Pairs = dict[Node, Node]  # from the side that is taken if the condition holds, to the other


def merge(
    table: Table, place: Hashable, conditions: Sequence[Term], if_true: Sequence[Term], if_false: Sequence[Term]
) -> list[Term]:
    """The results of both sides as one list. `conditions` are all that were tested on the way, and end in this one."""
    true_nodes = cone(if_true)
    false_nodes = cone(if_false)
    shared = (true_nodes & false_nodes) | cone(conditions)
    only_true = true_nodes - shared
    only_false = false_nodes - shared
    pairs = _find_pairs(only_true, only_false, zip(if_true, if_false))
    order = _order_of_building(only_true | only_false, pairs)
    built: dict[Node, Node] = {}

    def new(term: Term) -> Term:
        return built.get(term.node, term.node).outputs[term.position]

    def either(first: Term | None, second: Term | None) -> Term | None:
        if first and second:
            return table.select(place, conditions[-1], new(first), new(second))
        return None

    for node in order:
        partner = pairs.get(node, node)
        inputs = [either(first, second) for first, second in zip(node.inputs, partner.inputs)]
        forms = [first.form.shared_with(second.form) for first, second in zip(node.outputs, partner.outputs)]
        built[node] = built[partner] = table.node(node.operator, inputs, forms)
    return [table.select(place, conditions[-1], new(first), new(second)) for first, second in zip(if_true, if_false)]


def _find_pairs(only_true: set[Node], only_false: set[Node], results: Iterable[tuple[Term, Term]]) -> Pairs:
    """Upwards from the results, and from each layer that both sides have."""
    pairs: Pairs = {}
    paired: set[Node] = set()
    users: dict[Node, list[Node]] = defaultdict(list)
    for node in only_true | only_false:
        for term in node.terms:
            users[term.node].append(node)
    layers = _same_layers(only_true, only_false)
    proposed: dict[Node, list[Node]] = defaultdict(list)

    def propose(inputs: Iterable[tuple[Term | None, Term | None]]) -> None:
        for first, second in inputs:
            if first and second and first.position == second.position and second.node in only_false:
                proposed[first.node].append(second.node)

    def is_worth_it(first: Node, second: Node) -> bool:
        # A pair in the midst of work that differs would split the If in two, which only a layer is worth.
        return layers.get(first) is second or paired.issuperset([*users[first], *users[second]])

    propose(results)
    for node in reversed(in_order(only_true)):
        partners = [layers[node]] if node in layers else proposed[node]
        for partner in partners:
            if partner not in paired and is_worth_it(node, partner) and _can_pair(node, partner):
                pairs[node] = partner
                paired.update([node, partner])
                propose(zip(node.inputs, partner.inputs))
                break
    return pairs


def _same_layers(only_true: set[Node], only_false: set[Node]) -> Pairs:
    """The nodes that apply the same weights in the same way, once on each side."""
    true_layers = _layers(only_true)
    false_layers = _layers(only_false)
    both = [(nodes, false_layers.get(key, [])) for key, nodes in true_layers.items()]
    return {first[0]: second[0] for first, second in both if len(first) == len(second) == 1}


def _layers(nodes: Iterable[Node]) -> dict[Hashable, list[Node]]:
    found: dict[Hashable, list[Node]] = defaultdict(list)
    for node in nodes:
        weights = tuple(term for term in node.terms if term.node.is_from_weights)
        if weights and node.kind is Kind.ONNX and not node.is_constant:
            found[node.operator, weights].append(node)
    return found


def _can_pair(first: Node, second: Node) -> bool:
    """Whether one node, with a select on each input that differs, can do the work of both."""
    if first.operator != second.operator or len(first.inputs) != len(second.inputs) or first.is_constant:
        return False
    for position, (one, other) in enumerate(zip(first.inputs, second.inputs)):
        if one is other:
            continue
        if one is None or other is None or one.form.type is None:
            return False
        if (one.form.type, one.form.rank) != (other.form.type, other.form.rank):
            return False
        # Runtimes pack weights and need axes at load time. A draw's number, and a select's results, may be anything.
        may_be_constant = first.kind in (Kind.DRAW, Kind.SELECT) and position > 0
        if (one.node.is_constant or other.node.is_constant) and not may_be_constant:
            return False
    return True


def _order_of_building(nodes: set[Node], pairs: Pairs) -> list[Node]:
    """Each pair once, after its inputs. Gives up pairs that would need each other, as where two layers swap places."""
    while True:
        leaders = {second: first for first, second in pairs.items()}
        sorter: graphlib.TopologicalSorter[Node] = graphlib.TopologicalSorter()
        for node in in_order(nodes):
            parents = [leaders.get(term.node, term.node) for term in node.terms if term.node in nodes]
            sorter.add(leaders.get(node, node), *parents)
        try:
            return list(sorter.static_order())
        except graphlib.CycleError as error:
            cycle = error.args[1]
            del pairs[next(node for node in cycle if node in pairs)]
