"""Keeping the size of `torch.FloatTensor(x.size())` and `x.new(x.size())` dynamic in a trace.

These constructors hand the tracer plain numbers. `Tensor.new` is a method, so it can be rerouted.
The tensor types cannot be; but while the model runs, the `size` calls that made the numbers are
still in the graph, unused and just before the constructor, and can be joined to it again.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from . import facts

_PIN_MEMORY = 4  # torch.empty always gives this argument, and the legacy constructors never


def traceable_new(original: Callable[..., Any], x: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    """Stands in for `Tensor.new`. In a trace, sizes are integer tensors of rank 0."""
    sizes = args[0] if len(args) == 1 and isinstance(args[0], torch.Size) else args if len(args) > 1 else ()
    if torch.jit.is_tracing() and any(isinstance(size, torch.Tensor) for size in sizes):
        return x.new_empty(sizes, **kwargs)
    return original(x, *args, **kwargs)


def relink_sizes(graph: Any) -> tuple[list[Any], list[Any]]:
    """Return the `aten::empty` nodes whose size was restored, and those whose size stays fixed."""
    restored, fixed = [], []
    nodes = list(facts.all_nodes(graph))
    for position, node in enumerate(nodes):
        if node.kind() != "aten::empty" or not node.inputsAt(_PIN_MEMORY).node().mustBeNone():
            continue
        sizes = node.inputsAt(0).node()
        numbers = [each.toIValue() for each in sizes.inputs()]
        if not numbers or None in numbers or numbers == [0]:
            continue
        calls = _unused_size_calls(nodes[:position])
        values = [_example_size(call) for call in calls]
        if values == numbers:
            links = dict(enumerate(calls))
        elif len(calls) == 1 and numbers.count(values[0]) == 1 and calls[0].sourceRange() == node.sourceRange():
            links = {numbers.index(values[0]): calls[0]}
        else:
            fixed.append(node)
            continue
        for axis, call in links.items():
            sizes.replaceInput(axis, call.output())
        restored.append(node)
    return restored, fixed


def _unused_size_calls(earlier: list[Any]) -> list[Any]:
    calls = []
    for node in reversed(earlier):
        if node.kind() == "aten::size":
            if not any(output.uses() for use in node.output().uses() for output in use.user.outputs()):
                calls.append(node)
        elif not node.kind().startswith("prim::"):
            break
    return calls[::-1]


def _example_size(call: Any) -> int | None:
    shape, axis = facts.read(call.inputsAt(0)).shape, call.inputsAt(1).toIValue()
    return shape[axis] if shape and axis is not None else None
