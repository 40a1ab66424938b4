"""Reading an exported program: where its nodes come from, and the order of its draws."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from .._core import aten
from .._core.export import Export, Site
from .._core.locations import describe, frames_in
from .._core.registry import sampler

_SITE = "symbolics_site"


def where(node: torch.fx.Node) -> str:
    modules = list(node.meta.get("nn_module_stack", {}).values())
    return describe(modules[-1][0] if modules else "", frames_in(node.meta.get("stack_trace") or ""))


def is_operator(node: torch.fx.Node) -> bool:
    return hasattr(node.target, "overloadpacket")


def name_of(node: torch.fx.Node) -> str:
    return aten.schema_of(node.target).name if is_operator(node) else str(node.target)


def calls(module: Any, body: Any = None) -> Iterator[tuple[torch.fx.Node, Any]]:
    """Each call in program order, with the branch or loop body that it is in, or None."""
    for node in module.graph.nodes:
        if node.op != "call_function":
            continue
        yield node, body
        for source in node.all_input_nodes:
            inner = getattr(module, str(source.target), None) if source.op == "get_attr" else None
            if isinstance(inner, torch.fx.GraphModule):
                # no_grad and autocast blocks are submodules too, but always run.
                always_runs = getattr(node.target, "__name__", "").startswith("wrap")
                yield from calls(inner, body if always_runs else inner)


@contextlib.contextmanager
def numbered_draws(program: Any, export: Export) -> Iterator[None]:
    """While this lasts, each draw carries its site in metadata that decomposition passes on."""
    blocks: dict[Any, int] = {None: 0}
    with contextlib.ExitStack() as undo:
        for node, body in calls(program.graph_module):
            operator = sampler(name_of(node)) if is_operator(node) else None
            if operator and operator.is_drawing(aten.named_arguments(node.target, node.args, node.kwargs)):
                site = export.add_site(blocks.setdefault(body, len(blocks)), name_of(node), where(node))
                undo.callback(setattr, node, "meta", node.meta)
                node.meta = {**node.meta, "custom": {**node.meta.get("custom", {}), _SITE: site.order}}
        yield


def site_of(node: torch.fx.Node, export: Export) -> Site | None:
    order = node.meta.get("custom", {}).get(_SITE)
    return export.sites[order] if order is not None and order < len(export.sites) else None
