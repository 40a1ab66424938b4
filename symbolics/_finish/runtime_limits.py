"""Warning of what the target runtime cannot run, or would narrow without a word."""

from __future__ import annotations

from collections.abc import Iterator

import onnx
import torch

from onnxscript_ops._interface import Export, Runtime

from .loop_shapes import changing_loops
from .protos import Survey
from .validity import describe_node

_CASTS = {"Cast", "CastLike", "Constant", "Identity", "Shape", "Size"}
_MOVES = {"Concat", "Expand", "Flatten", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"}
_Limit = tuple[str, str]  # what the runtime lacks, and the way out


def warn_of_runtime_limits(survey: Survey, export: Export) -> None:
    runtime = export.settings.runtime
    assert runtime is not None
    loops = set() if runtime.loops_change_shape else changing_loops(survey)
    found: dict[str, list[tuple[onnx.NodeProto, str]]] = {}
    # The functions of noise="seed" have a warning of their own.
    nodes = (
        Survey(onnx.ModelProto(graph=survey.outline.graph)).nodes if export.settings.noise == "seed" else survey.nodes
    )
    for node in nodes:
        limits = list(_limits(survey, runtime, node))
        if node.op_type == "Loop" and node.output[0] in loops:
            limits.append(("runs no loop whose tensors change shape", "Write into a tensor of the final size"))
        for limit, way_out in limits:
            found.setdefault(way_out, []).append((node, limit))
    for way_out, cases in found.items():
        located = (case for case in cases if " in " in describe_node(case[0], export))
        node, limit = next(located, cases[0])
        others = f" The same goes for {len(cases) - 1} more." if len(cases) > 1 else ""
        export.warn_once(
            ("limit", way_out), f"{describe_node(node, export)}: {runtime.name} {limit}.{others} {way_out}."
        )


def _limits(survey: Survey, runtime: Runtime, node: onnx.NodeProto) -> Iterator[_Limit]:
    if node.domain:
        return
    if way_out := runtime.lacking_operators.get(node.op_type):
        yield "lacks this operator", way_out
    for attribute in (each for each in node.attribute if each.type in (each.INT, each.STRING)):
        value = onnx.helper.get_attribute_value(attribute)
        if way_out := runtime.lacking_forms.get((node.op_type, attribute.name, value)):
            yield f"lacks this operator with {attribute.name}={attribute.s.decode() or value}", way_out
    if node.op_type in runtime.highest_ranks:
        highest = runtime.highest_ranks[node.op_type]
        if (survey.facts(node.input[0]).rank or 0) > highest:
            yield f"has this operator only up to rank {highest}", "Do that step outside the exported model"
    if node.op_type == "TopK" and runtime.largest_top_k:
        attribute_axis = next((each.i for each in node.attribute if each.name == "axis"), -1)
        shape = survey.facts(node.output[0]).shape
        count = max([*survey.integers(node.input[-1]), (shape[attribute_axis] or 0) if shape else 0])
        if count > runtime.largest_top_k:
            limit = f"sorts or ranks at most {runtime.largest_top_k} elements, and this takes {count}"
            yield limit, "Take fewer with topk, or sort outside the exported model"
    for position, name in enumerate(node.input):
        if (way_out := runtime.constant_inputs.get((node.op_type, position))) and name in survey.computed:
            yield f"ignores input {position} of this operator unless it is a constant", way_out
    kernel = survey.facts(node.input[1]).shape if node.op_type in ("Conv", "ConvTranspose") else None
    if kernel and None in kernel[2:] and all(each.name != "kernel_shape" for each in node.attribute):
        yield "needs the size of a kernel at export", "Make the kernel's axes static"
    if node.op_type == "If" and _ranks_differ(survey, node):
        yield "needs one rank on both branches", "Give the result one rank; in place of squeeze, index the axis with 0"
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
    if torch.float64 in (returned if node.op_type in _CASTS | _MOVES else dtypes):
        yield "computes float64 in float32", "Convert the model and its inputs with .float(), or use ONNX Runtime"
    for dtype in dtypes.intersection(runtime.lacking_dtypes):
        yield f"cannot compute in {dtype}", "Convert the tensor with .int() or .float() first"
    is_narrowed = runtime.exact_integer_bits < 63 and node.op_type in ("Add", "Sub", "Mul", "Div", "Mod")
    if is_narrowed and any(abs(number) > 2**31 for name in node.input for number in survey.integers(name)):
        yield "computes int64 in 32 bits, which this node's constant exceeds", "Use smaller integers"
