"""Binding a scripted model's Optional arguments to what the caller passed."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from .. import private_torch


def with_defaults(model: private_torch.Script, args: Sequence[object]) -> Sequence[object]:
    """Add the None defaults that the exporter misses in a script that was loaded from a file."""
    if not hasattr(getattr(model, "forward", model), "schema"):
        return args
    left_out = private_torch.parameters_of(model)[len(args) :]
    if left_out and all(each.has_default_value() and each.default_value is None for each in left_out):
        return (*args, *[None] * len(left_out))
    return args


def bind(graph: torch.Graph, tensors_per_input: Sequence[int]) -> list[str]:
    """Make each None a constant and each given tensor a plain input. Returns why, for each."""
    reasons = []
    for position, (value, count) in reversed(list(enumerate(zip(graph.inputs(), tensors_per_input)))):
        if not count:
            none = graph.prependNode(private_torch.create(graph, "prim::Constant")).output()
            none.setType(private_torch.none_type())
            value.replaceAllUsesWith(none)
            graph.eraseInput(position)
            reasons.append("stock refuses a scripted argument that is None")
        elif value.type().kind() == "OptionalType":
            value.setType(value.type().getElementType())
            reasons.append("stock drops a value that is passed for an Optional argument")
    if reasons:
        private_torch.fold_known_branches(graph)
    return reasons
