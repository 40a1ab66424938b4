"""Restoring sizes that reach the tracer as plain numbers, and would stay at the example's.

That happens in `x.new(x.size())`, `torch.FloatTensor(x.size())` and `F.max_pool1d(x, x.size(2))`.
`Tensor.new` is a method, so it can be rerouted. For the others, the `size` calls that made the
numbers are still in the graph while the model runs, unused and just before the node that lost them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .. import facts

_PIN_MEMORY = 4  # torch.empty always gives this argument, and the legacy constructors never
_POOLS = [f"aten::{kind}_pool{axes}d" for kind in ("avg", "max") for axes in (1, 2, 3)]


def traceable_new(original: Callable[..., Any], x: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    """Stands in for `Tensor.new`. In a trace, sizes are integer tensors of rank 0."""
    sizes = args[0] if len(args) == 1 and isinstance(args[0], torch.Size) else args if len(args) > 1 else ()
    if torch.jit.is_tracing() and any(isinstance(size, torch.Tensor) for size in sizes):
        return x.new_empty(sizes, **kwargs)
    return original(x, *args, **kwargs)


def relink(graph: Any) -> tuple[list[Any], list[Any]]:
    """Return the nodes whose sizes were restored, and those that may have lost theirs for good."""
    restored: list[Any] = []
    doubtful: list[Any] = []
    for kind in ("aten::empty", *_POOLS):
        for node in graph.findAllNodes(kind):
            outcome = _relink_constructor(node) if kind == "aten::empty" else _relink_window(node)
            if outcome is not None:
                (restored if outcome else doubtful).append(node)
    return restored, doubtful


def _relink_constructor(node: Any) -> bool | None:
    numbers = _numbers(node.inputsAt(0))
    if not numbers or numbers == [0] or not node.inputsAt(_PIN_MEMORY).node().mustBeNone():
        return None
    calls = _unused_size_calls(node)
    values = [_example_size(call) for call in calls]
    if values == numbers:
        links = dict(enumerate(calls))
    elif len(calls) == 1 and numbers.count(values[0]) == 1 and _on_same_line(calls[0], node):
        links = {numbers.index(values[0]): calls[0]}
    else:
        return False
    for axis, call in links.items():
        node.inputsAt(0).node().replaceInput(axis, call.output())
    return True


def _relink_window(node: Any) -> bool | None:
    """A window given as one size is repeated for each axis, and so is a stride."""
    kernel, stride = node.inputsAt(1), node.inputsAt(2)
    numbers = _numbers(kernel)
    if len(set(numbers)) != 1:
        return None
    calls = [
        call for call in _unused_size_calls(node) if _on_same_line(call, node) and _example_size(call) == numbers[0]
    ]
    if len(calls) > 1:  # `x.shape[2]` asks for every size, and only the pooled ones are candidates
        calls = [call for call in calls if _axis_from_end(call) >= -len(numbers)]
    if not calls:
        return None
    if len({(call.inputsAt(0), _axis_from_end(call)) for call in calls}) > 1:
        return False
    for sizes in (kernel, stride) if len(calls) > 1 and _numbers(stride) == numbers else (kernel,):
        for axis in range(len(numbers)):
            sizes.node().replaceInput(axis, calls[0].output())
    return True


def _numbers(sizes: Any) -> list[Any]:
    numbers = [each.toIValue() for each in sizes.node().inputs()]
    return [] if None in numbers or sizes.node().kind() != "prim::ListConstruct" else numbers


def _unused_size_calls(node: Any) -> list[Any]:
    calls: list[Any] = []
    for earlier in node.owningBlock().nodes():
        if earlier is node:
            break
        if earlier.kind() == "aten::size":
            if not any(output.uses() for use in earlier.output().uses() for output in use.user.outputs()):
                calls.append(earlier)
        elif not earlier.kind().startswith("prim::") or earlier.kind() == "prim::TracedModuleForward":
            calls = []
    return calls


def _on_same_line(call: Any, node: Any) -> bool:
    """A traced node's source is its Python stack, to which torch.nn.functional adds frames."""
    return node.sourceRange().endswith(call.sourceRange())


def _axis_from_end(call: Any) -> int:
    rank = facts.read(call.inputsAt(0)).rank or 1
    return call.inputsAt(1).toIValue() % rank - rank


def _example_size(call: Any) -> int | None:
    shape, axis = facts.read(call.inputsAt(0)).shape, call.inputsAt(1).toIValue()
    return shape[axis] if shape and axis is not None else None
