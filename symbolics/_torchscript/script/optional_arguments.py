"""Binding a scripted model's Optional arguments to what the caller passed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .. import private_torch


def with_defaults(model: Any, args: Sequence[Any]) -> Sequence[Any]:
    """Add the None defaults that the exporter misses in a script that was loaded from a file."""
    schema = getattr(getattr(model, "forward", model), "schema", None)
    left_out = schema.arguments[isinstance(model, torch.jit.ScriptModule) + len(args) :] if schema else []
    if left_out and all(each.has_default_value() and each.default_value is None for each in left_out):
        return (*args, *[None] * len(left_out))
    return args


def bind(graph: Any, tensors_per_input: Sequence[int]) -> list[str]:
    """Make each None a constant and each given tensor a plain input. Returns why, for each."""
    reasons = []
    for position, (raw, count) in reversed(list(enumerate(zip(graph.inputs(), tensors_per_input)))):
        if not count:
            none = graph.prependNode(graph.create("prim::Constant")).output()
            none.setType(private_torch.none_type())
            raw.replaceAllUsesWith(none)
            graph.eraseInput(position)
            reasons.append("stock refuses a scripted argument that is None")
        elif raw.type().kind() == "OptionalType":
            raw.setType(raw.type().getElementType())
            reasons.append("stock drops a value that is passed for an Optional argument")
    if reasons:
        private_torch.fold_known_branches(graph)
    return reasons
