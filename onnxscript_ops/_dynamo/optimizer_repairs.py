"""The rules of onnxscript's optimizer that change what a file computes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._core.patching import Patches
from . import private_torch

if TYPE_CHECKING:
    import onnx_ir as ir


def apply(patches: Patches) -> None:
    patches.hook(private_torch.MATCH_CONSTANT, _match_exactly)
    patches.hook(private_torch.MATCH_SCATTER, _match_only_overwrites)
    patches.hook(private_torch.REWRITE, _rewrite_with_new_names)
    patches.hook(private_torch.REWRITE, _rewrite_without_false_clips)


def _match_exactly(original: Callable[..., Any], matcher: Any, pattern: Any, value: Any) -> Any:
    return original(matcher, private_torch.without_tolerance(pattern), value)


def _match_only_overwrites(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    scatters = (user for user, _ in kwargs["updates"].uses() if user.op_type == "ScatterND")
    adds = any(each.attributes.get_string("reduction", "none") != "none" for each in scatters)
    return not adds and original(*args, **kwargs)


def _rewrite_with_new_names(
    original: Callable[..., Any], rule: Any, model: Any, graph: Any, *args: Any, **kwargs: Any
) -> Any:
    """A rule names its constants after its input, and those of an earlier match would be dropped."""
    replacement = original(rule, model, graph, *args, **kwargs)
    if replacement:
        for constant in replacement.new_initializers:
            while constant.name in getattr(graph, "initializers", ()):
                constant.name += "_"
    return replacement


def _rewrite_without_false_clips(
    original: Callable[..., Any], rule: Any, model: ir.Model, graph: ir.Graph, node: ir.Node, **kwargs: Any
) -> Any:
    replacement = original(rule, model, graph, node, **kwargs)
    if not replacement or not any(_is_a_false_clip(each, node) for each in replacement.new_nodes):
        return replacement
    for each in replacement.new_nodes:  # which would still count as users of their inputs
        each.resize_inputs(0)
    return None


def _is_a_false_clip(new: ir.Node, old: ir.Node) -> bool:
    """Two limits in a row are no single one if their ranges are apart, or if a bound adds axes."""
    if new.op_type != "Clip" or old.op_type not in ("Clip", "Relu", "Min", "Max"):
        return False
    x, *bounds = new.inputs
    shapes = [each.shape for each in (x, old.outputs[0]) if each and each.shape is not None]
    changes_the_rank = len(set(map(len, shapes))) > 1
    numbers = [each.const_value.numpy() for each in bounds if each and each.const_value is not None]
    return changes_the_rank or (len(numbers) == 2 and bool(numbers[0] > numbers[1]))
