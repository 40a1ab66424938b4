"""Warning of what the target runtime cannot run, and refusing what it would run and get wrong."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import onnx
import torch

from onnxscript_ops._interface import Export, Runtime

from .loop_shapes import changing_loops
from .protos import Survey
from .validity import describe_node

_CASTS = {"Cast", "CastLike", "Constant", "Identity", "Shape", "Size"}
_MOVES = {"Concat", "Expand", "Flatten", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"}


class _Limit(NamedTuple):
    cause: str
    way_out: str
    is_silent: bool = False  # whether the runtime takes the file all the same, and gives other results


def check_runtime_limits(survey: Survey, export: Export) -> None:
    """Refuse what the target would get wrong in silence, and warn of what it would reject."""
    runtime = export.settings.runtime
    assert runtime is not None
    if runtime.loops_change_shape:
        loops = set()
    else:
        loops = changing_loops(survey)
    found: dict[str, list[tuple[onnx.NodeProto, _Limit]]] = {}
    for node in survey.nodes:
        limits = list(_limits(survey, runtime, node))
        if node.op_type == "Loop" and node.output[0] in loops:
            limits.append(_Limit("runs no loop whose tensors change shape", "Write into a tensor of the final size"))
        for limit in limits:
            found.setdefault(limit.way_out, []).append((node, limit))
    for way_out, cases in found.items():
        cases = [case for case in cases if case[1].is_silent] or cases
        located = (case for case in cases if " in " in describe_node(case[0], export))
        node, limit = next(located, cases[0])
        if len(cases) > 1:
            others = f" The same goes for {len(cases) - 1} more."
        else:
            others = ""
        message = f"{describe_node(node, export)}: {runtime.name} {limit.cause}.{others} {way_out}."
        if limit.is_silent:
            export.refuse_if_strict(message)
        else:
            export.warn_once(("limit", way_out), message)


def _limits(survey: Survey, runtime: Runtime, node: onnx.NodeProto) -> Iterator[_Limit]:
    """Each way in which a node asks more than the runtime has."""
    if node.domain:
        return
    way_out = runtime.lacking_operators.get(node.op_type)
    if way_out:
        yield _Limit("lacks this operator", way_out)
    for attribute in (each for each in node.attribute if each.type in (each.INT, each.STRING)):
        form = node.op_type, attribute.name, onnx.helper.get_attribute_value(attribute)
        way_out = runtime.lacking_forms.get(form)
        if way_out:
            cause = f"lacks this operator with {attribute.name}={attribute.s.decode() or attribute.i}"
            yield _Limit(cause, way_out, is_silent=form in runtime.ignored_forms)
    if node.op_type in runtime.highest_ranks:
        highest = runtime.highest_ranks[node.op_type]
        if (survey.facts(node.input[0]).rank or 0) > highest:
            yield _Limit(f"has this operator only up to rank {highest}", "Do that step outside the exported model")
    if node.op_type == "TopK" and runtime.largest_top_k:
        attribute_axis = next((each.i for each in node.attribute if each.name == "axis"), -1)
        shape = survey.facts(node.output[0]).shape
        counts = survey.integers(node.input[-1])
        if shape:
            counts.append(shape[attribute_axis] or 0)
        count = max(counts, default=0)
        if count > runtime.largest_top_k:
            cause = f"sorts or ranks at most {runtime.largest_top_k} elements, and this takes {count}"
            yield _Limit(cause, "Take fewer with topk, or sort outside the exported model")
    for position, name in enumerate(node.input):
        way_out = runtime.constant_inputs.get((node.op_type, position))
        if way_out and name in survey.computed:
            yield _Limit(f"ignores input {position} of this operator unless it is a constant", way_out, is_silent=True)
    kernel = None
    if node.op_type in ("Conv", "ConvTranspose"):
        kernel = survey.facts(node.input[1]).shape
    if kernel and None in kernel[2:] and all(each.name != "kernel_shape" for each in node.attribute):
        yield _Limit("needs the size of a kernel at export", "Make the kernel's axes static")
    if node.op_type == "If" and _ranks_differ(survey, node):
        way_out = "Give the result one rank; in place of squeeze, index the axis with 0"
        yield _Limit("needs one rank on both branches", way_out)
    yield from _dtype_limits(survey, runtime, node)


def _ranks_differ(survey: Survey, node: onnx.NodeProto) -> bool:
    ends = zip(*(attribute.g.output for attribute in node.attribute))
    return any(len({survey.facts(each.name).rank for each in pair} - {None}) > 1 for pair in ends)


def _dtype_limits(survey: Survey, runtime: Runtime, node: onnx.NodeProto) -> Iterator[_Limit]:
    """A dtype that only passes through casts, as Python's numbers do, loses nothing."""
    dtypes = {survey.facts(name).dtype for name in (*node.input, *node.output)}
    returned = {survey.facts(name).dtype for name in survey.outputs.intersection(node.output)}
    if node.op_type in _CASTS:
        dtypes &= {torch.int16}
    computed_in = returned if node.op_type in _CASTS | _MOVES else dtypes
    if torch.float64 in computed_in:
        way_out = "Compute in float32, or use ONNX Runtime and the default target"
        yield _Limit("computes float64 in float32", way_out, is_silent=True)
    for dtype in dtypes.intersection(runtime.lacking_dtypes):
        yield _Limit(f"cannot compute in {dtype}", "Convert the tensor with .int() or .float() first")
    is_narrowed = runtime.narrows_int64 and node.op_type in ("Add", "Sub", "Mul", "Div", "Mod")
    if is_narrowed and any(abs(number) > 2**31 for name in node.input for number in survey.integers(name)):
        cause = "computes int64 in 32 bits, which this node's constant exceeds"
        yield _Limit(cause, "Use smaller integers", is_silent=True)
