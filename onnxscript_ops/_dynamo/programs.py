"""Reading an exported program: where its nodes come from, and the order of its draws."""

from __future__ import annotations

import contextlib
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

import torch

from .._core import aten
from .._core.export import Export, Site
from .._core.locations import describe, frames_in
from .._core.registry import sampler
from . import private_torch

_SITES = "symbolics_sites"


class Call(NamedTuple):
    node: torch.fx.Node
    body: Any  # the branch or loop body that it is in, or None
    wrapper: torch.fx.Node | None  # the outermost no_grad or autocast block around it


def where(node: torch.fx.Node) -> str:
    modules = list(node.meta.get("nn_module_stack", {}).values())
    module_path = modules[-1][0] if modules else ""
    return describe(module_path, frames_in(node.meta.get("stack_trace") or ""))


def last_node(graph: torch.fx.Graph) -> torch.fx.Node:
    backwards = reversed(graph.nodes)  # which is no iterator in older versions
    return next(iter(backwards))


def is_operator(node: torch.fx.Node) -> bool:
    return hasattr(node.target, "overloadpacket")


def name_of(node: torch.fx.Node) -> str:
    if is_operator(node):
        return aten.schema_of(node.target).name
    return str(node.target)


def operator_behind(node: torch.fx.Node) -> Any:
    """Its overload, or for one of torch's `prims` the overload that has been taken apart. None for a plain function."""
    if name_of(node).startswith("prims::"):
        return node.meta.get("original_aten", node.target)
    return node.target if is_operator(node) else None


def written_by(node: torch.fx.Node) -> list[torch.fx.Node]:
    """The arguments that a node writes to."""
    schema = None
    if is_operator(node):
        schema = aten.schema_of(node.target)
    if schema is None or not schema.is_mutable or name_of(node) == "aten::detach_":
        return []
    given = aten.named_arguments(node.target, node.args, node.kwargs)
    written: list[torch.fx.Node] = []
    for parameter in schema.arguments:
        if parameter.alias_info is not None and parameter.alias_info.is_write:
            torch.fx.map_arg(given[parameter.name], written.append)
    return written


def viewed_by(node: torch.fx.Node) -> torch.fx.Node | None:
    """The argument whose memory a node's result may share, as a view or as the result of a write in place."""
    if node.op != "call_function" or not node.all_input_nodes:
        return None
    if is_operator(node):
        returns = aten.schema_of(node.target).returns
        is_a_view = bool(returns) and returns[0].alias_info is not None
    else:  # `getitem` passes on the views of a split
        is_a_view = isinstance(node.meta.get("val"), torch.Tensor)
    return node.all_input_nodes[0] if is_a_view else None


def may_draw(node: torch.fx.Node) -> bool:
    """Dropout, attention and the recurrent layers do only in training."""
    if not is_operator(node):
        return private_torch.is_control_flow(node.target)
    if torch.Tag.nondeterministic_seeded not in node.target.tags:  # type: ignore[union-attr]
        return False
    given = aten.named_arguments(node.target, node.args, node.kwargs)
    known = sampler(name_of(node))
    if known:
        return known.is_drawing(given)
    return bool(given.get("train", True))


def is_computed_from(node: torch.fx.Node, inputs: Container[str]) -> bool:
    """From no other inputs, and with no draw."""
    pending = [node]
    seen = {node}
    for each in pending:
        is_other_input = each.op == "placeholder" and each.name not in inputs
        if is_other_input or (is_operator(each) and sampler(name_of(each))):
            return False
        pending += [source for source in each.all_input_nodes if source not in seen]
        seen.update(each.all_input_nodes)
    return True


def _submodules(module: Any, node: torch.fx.Node) -> list[torch.fx.GraphModule]:
    named = (getattr(module, str(each.target), None) for each in node.all_input_nodes if each.op == "get_attr")
    return [each for each in named if isinstance(each, torch.fx.GraphModule)]


def calls(module: Any, body: Any = None, wrapper: Any = None) -> Iterator[Call]:
    """In program order."""
    for node in module.graph.nodes:
        if node.op == "call_function":
            yield Call(node, body, wrapper)
            is_wrapper = getattr(node.target, "__name__", "").startswith("wrap")
            for inner in _submodules(module, node):
                if is_wrapper:
                    yield from calls(inner, body, wrapper or node)
                else:
                    yield from calls(inner, inner)


@contextlib.contextmanager
def numbered_draws(program: Any, export: Export) -> Iterator[None]:
    """While this lasts, each draw carries its site in metadata that decomposition passes on."""
    blocks: dict[Any, int] = {None: 0}
    carried: dict[torch.fx.Node, list[int]] = {}
    for node, body, wrapper in calls(program.graph_module):
        operator = None
        if is_operator(node):
            operator = sampler(name_of(node))
        if operator and operator.is_drawing(aten.named_arguments(node.target, node.args, node.kwargs)):
            site = export.add_site(blocks.setdefault(body, len(blocks)), name_of(node), where(node))
            # What is in a wrapper inherits the wrapper's metadata, so that lists the draws that will be left.
            carriers = [node]
            if wrapper and (node.users or name_of(node).endswith("_")):
                carriers.append(wrapper)
            for carrier in carriers:
                carried.setdefault(carrier, []).append(site.order)
    with contextlib.ExitStack() as undo:
        for node, orders in carried.items():
            undo.callback(setattr, node, "meta", node.meta)
            node.meta = {**node.meta, "custom": {**node.meta.get("custom", {}), _SITES: tuple(orders)}}
        yield


def claim_site(node: torch.fx.Node, export: Export) -> Site | None:
    orders = [each for each in node.meta.get("custom", {}).get(_SITES, ()) if each < len(export.sites)]
    return next((export.sites[order] for order in orders if len(orders) == 1 or export.claim(("site", order))), None)
