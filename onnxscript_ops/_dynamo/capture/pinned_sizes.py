"""Warning of what torch.export assumed about dynamic sizes. The ONNX exporter drops those assumptions."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any

import torch

from ..._core import aten
from ..._core.errors import ExportWarning
from .. import private_torch, programs


def warn_of_pinned_argument(operator: str) -> None:
    message = (
        f"{operator}: torch.export fixes an argument that is computed from a dynamic size at the example's value, so "
        "the file is wrong where that differs. Make the axis static, or use dynamo=False."
    )
    warnings.warn(message, ExportWarning, stacklevel=2)


def warn_of_dropped_guards(program: Any, was_watched: bool) -> None:
    """`was_watched` says that each call outside a body has been looked at as it was captured."""
    pinned = private_torch.pinned_numbers(program)
    for node, body, _ in programs.calls(program.graph_module) if pinned else ():
        if (body is not None or not was_watched) and pinned.intersection(_plain_sizes(node)):
            warn_of_pinned_argument(f"{programs.name_of(node)} in {programs.where(node)}")


def _plain_sizes(node: torch.fx.Node) -> Iterator[Any]:
    """The numbers given for arguments that cannot be symbolic, other than axes."""
    if programs.is_operator(node):
        given = aten.named_arguments(node.target, node.args, node.kwargs)
        for parameter in aten.schema_of(node.target).arguments:
            if str(parameter.real_type) in ("int", "List[int]") and "dim" not in parameter.name:
                items = given[parameter.name]
                yield from items if isinstance(items, (list, tuple)) else [items]
