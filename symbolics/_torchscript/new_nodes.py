"""What is done to each ONNX node and result as the exporter makes it, whoever's symbolic it comes from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from onnxscript_ops._interface import Facts

from . import facts, private_torch
from .conversion import Conversion
from .recovery import inference


def without_negative_axes(g: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """For a Slice with computed bounds, the exporter's inference writes outside its memory at a negative axis."""
    if len(inputs) < 4 or not all(isinstance(each, torch.Value) for each in inputs):
        return inputs
    rank, axes = facts.read(inputs[0]).rank, facts.constant(inputs[3])
    if axes is None or axes.min() >= 0 or all(facts.constant(each) is not None for each in inputs[1:3]):
        return inputs
    if rank:
        return *inputs[:3], g.op("Constant", value_t=axes % rank), *inputs[4:]
    return *inputs[:3], g.op("Mod", inputs[3], g.op("Size", g.op("Shape", inputs[0]))), *inputs[4:]


def after_creation(conversion: Conversion, node: Any) -> None:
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


def _mark_draw(conversion: Conversion, node: Any) -> None:
    if not node.hasAttribute("seed"):  # a user's own symbolic may have set one
        template = conversion.template or (facts.read(node.inputsAt(0)) if node.inputsSize() else Facts())
        node.f_("seed", conversion.export.mark(conversion.sites.get(conversion.node), template.shape))


def after_symbolic(conversion: Conversion, node: Any, made: Sequence[Any]) -> None:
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
