"""What is done to each ONNX node and result as the exporter makes it, whoever's symbolic it comes from."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from onnxscript_ops._interface import Facts

from .. import private_torch
from ..graph import facts
from ..private_torch import GraphContext
from ..recovery import inference
from .conversion import Conversion


def without_negative_axes(g: GraphContext, given: tuple[object, ...]) -> tuple[object, ...]:
    """For a Slice with computed bounds, the exporter's inference writes outside its memory at a negative axis."""
    inputs = [each for each in given if isinstance(each, torch.Value)]
    if len(inputs) < 4 or len(inputs) < len(given):
        return given
    x, starts, ends, axes, *steps = inputs
    fixed_axes = facts.constant(axes)
    has_fixed_bounds = facts.constant(starts) is not None and facts.constant(ends) is not None
    if fixed_axes is None or fixed_axes.min() >= 0 or has_fixed_bounds:
        return given
    rank = facts.read(x).rank
    if rank:
        from_the_front = g.op("Constant", value_t=fixed_axes % rank)
    else:
        from_the_front = g.op("Mod", axes, g.op("Size", g.op("Shape", x)))
    return x, starts, ends, from_the_front, *steps


def after_creation(conversion: Conversion, node: torch.Node) -> None:
    """Mark a draw, and add the ranks and sizes that the exporter has not inferred."""
    kind = node.kind()
    if kind == "onnx::Constant":  # half of all nodes, of which the exporter knows everything
        return
    if kind.startswith("onnx::Random") and conversion.export.will_finish:
        _mark_draw(conversion, node)
    found = inference.infer(conversion.known, node)
    for output in filter(facts.is_tensor, facts.outputs_of(node)):
        if facts.shape_of(output) is None:
            conversion.rankless.add(output)
        if found:
            facts.add(output, found)


def _mark_draw(conversion: Conversion, node: torch.Node) -> None:
    """Tell Finish, through the node's seed, which of the model's draws it is."""
    if node.hasAttribute("seed"):  # a user's own symbolic has set one
        return
    shape = None
    if conversion.template is not None:
        shape = conversion.template.shape
    elif node.inputsSize():
        shape = facts.shape_of(node.inputsAt(0))
    assert conversion.node is not None
    node.f_("seed", conversion.export.mark(conversion.sites.get(conversion.node), shape))


def after_symbolic(conversion: Conversion, node: torch.Node, made: Sequence[torch.Value | None]) -> None:
    """Mend the types of a node's results, before the exporter copies them to the values that it has `made`."""
    if node.kind() == "onnx::Constant" and facts.is_tensor(node.output()):
        return
    if conversion.example_sizes and len(made) == 1 and made[0] is None:  # the exporter copies the node, with its types
        for old in filter(facts.is_tensor, facts.outputs_of(node)):
            facts.write(old, conversion.example_sizes.lasting_facts(old))
    for old, new in zip(facts.outputs_of(node), made):
        if new is None or not facts.is_tensor(new):
            continue
        if new.node().kind() == "onnx::If":  # as stock writes for a squeeze, which loses the dtype with the rank
            facts.add(new, Facts(facts.common(facts.branch_ends(new)).dtype))
        # The exporter turns some `a + b` on lists into a Concat that it takes for one number.
        joined = node.kind() == "onnx::Concat" and facts.read(old) == Facts(torch.int64, ())
        if joined or facts.is_int_list(old.type()):
            # Left as it is, the list's type would be copied over the tensor's.
            conversion.retyped_lists.add(old)
            facts.add(new, Facts(torch.int64, (None,)))
            old.setType(private_torch.tensor_type(None, None))
        elif conversion.example_sizes and (new in conversion.rankless or facts.shape_of(new) is None):
            facts.add(new, conversion.example_sizes.lasting_facts(old))
